"""Absorption features of leaves that the paper checks its bands against (after Curran 1989)."""

NEAR = 10.0  # nm
FEATURES = {
    "chlorophyll": (430, 460, 640, 660),
    "protein": (910, 1020, 1510, 1690, 1940, 1980, 2060, 2130, 2180, 2240, 2300, 2350),
    "lignin": (1120, 1200, 1420, 1450, 1690, 1940),
    "cellulose": (1200, 1490, 1540, 1780, 1820, 1940, 2100, 2270, 2280, 2340, 2350),
    "starch": (
        *(970, 990, 1200, 1450, 1530, 1540, 1580, 1690, 1780, 1900),
        *(1940, 1960, 2000, 2080, 2100, 2250, 2270, 2280, 2320),
    ),
    "oil": (930, 1040, 2310),
    "water": (970, 1200, 1400, 1450, 1940),
}


def absorbers_near(wavelength: float) -> str:
    """The compounds with a feature within 10 nm, joined by slashes."""
    near = (name for name, at in FEATURES.items() if any(abs(a - wavelength) <= NEAR for a in at))
    return "/".join(near)
