"""Leaf outlines, their size and their shape."""

import lazy_loader

# The names are in __init__.pyi. Each is imported when first used, so that this import is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
