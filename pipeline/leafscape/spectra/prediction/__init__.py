"""Applying a stored, transferred, published or general model to new spectra."""
