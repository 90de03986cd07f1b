"""Calibration that chooses its own pretreatments, band ranges and models."""
