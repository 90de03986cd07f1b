"""Adapting a model to another instrument or campaign with a few laboratory values."""
