"""Reading back a table that a step wrote, for its report."""

import pandas as pd

from leafscape.io import files

_TEXT = dict.fromkeys(("trait", "target", "part", "parameter", "units", "note"), str)


def read_step_table(folder: str, name: str) -> pd.DataFrame:
    """Read one of a step's CSV files. Only a blank is missing, so a name like "NA" stays text."""
    with files.open_file(files.join(folder, name)) as stream:
        return pd.read_csv(stream, dtype=_TEXT, keep_default_na=False, na_values=[""])
