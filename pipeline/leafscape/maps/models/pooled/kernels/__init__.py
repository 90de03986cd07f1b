"""The pooled model's numerics.

A trait's mean is a sum of basis functions with Gaussian weights (PFTs, environment, continents),
plus local fields that a nearest-neighbour approximation handles. A *variate* is a trait in a
PFT, numbered ``trait * PFTs + pft``.
"""
