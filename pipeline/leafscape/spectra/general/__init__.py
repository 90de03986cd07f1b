"""The general model of fresh leaves, which needs no laboratory values: ``model=general``."""
