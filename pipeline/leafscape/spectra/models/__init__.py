"""A fitted calibration: how it is stored, and how it is applied to spectra."""
