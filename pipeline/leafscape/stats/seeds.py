"""Random streams that depend on the seed and on what they are for, never on task order."""

import hashlib

import numpy as np


def generator(seed: int, *labels: str | int) -> np.random.Generator:
    """Return the random stream for this seed and these labels, such as ``("fold", 3)``."""
    words = [int.from_bytes(hashlib.sha256(str(label).encode()).digest()[:8]) for label in labels]
    return np.random.default_rng([seed, *words])
