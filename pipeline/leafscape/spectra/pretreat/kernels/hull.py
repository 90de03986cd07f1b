"""The upper convex hull of spectra, for continuum removal."""

import numpy as np

from leafscape.stats.compiled import kernel


@kernel
def upper_hulls(spectra: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """Each row's hull at every band, by Andrew's monotone chain. Gaps are passed over."""
    hulls = spectra.copy()
    corners = np.empty(len(wavelengths), dtype=np.int64)
    for row in range(len(spectra)):
        values = spectra[row]
        count = 0
        for band in range(len(wavelengths)):
            if np.isnan(values[band]):
                continue
            while count >= 2:
                a, b = corners[count - 2], corners[count - 1]
                corner = (values[b] - values[a]) * (wavelengths[band] - wavelengths[a])
                if corner > (values[band] - values[a]) * (wavelengths[b] - wavelengths[a]):
                    break
                count -= 1
            corners[count] = band
            count += 1
        for edge in range(count - 1):
            a, b = corners[edge], corners[edge + 1]
            slope = (values[b] - values[a]) / (wavelengths[b] - wavelengths[a])
            for band in range(a + 1, b):
                hulls[row, band] = values[a] + slope * (wavelengths[band] - wavelengths[a])
    return hulls
