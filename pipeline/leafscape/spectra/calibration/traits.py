"""Traits of a library: one column, or the sum of several, written ``a+b+c``."""

import numpy as np

from leafscape.spectra.library.store import Library, LibraryFacts


def compounds_of(library: LibraryFacts, trait: str) -> list[str]:
    """The columns that add up to a trait. It is an error if one is missing."""
    parts = [part.strip() for part in trait.split("+") if part.strip()]
    if library.find(trait) or len(parts) < 2:
        return [library.require(trait)]
    return [library.require(part) for part in parts]


def trait_name(library: LibraryFacts, trait: str) -> str:
    """The trait as the library spells it."""
    return "+".join(compounds_of(library, trait))


def trait_values(library: Library, trait: str) -> np.ndarray:
    """The trait of every row, NaN where it is unknown."""
    total = np.sum([library.numbers(name) for name in compounds_of(library, trait)], axis=0)
    return np.where(np.isfinite(total), total, np.nan)


def has_trait(library: LibraryFacts, trait: str) -> bool:
    """Whether the library has numbers for this trait."""
    names = [trait] if library.find(trait) else trait.split("+")
    return all(name.strip() and library.find(name) in library.numeric for name in names)
