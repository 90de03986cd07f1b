"""Joining a table of traits and groups to the spectra."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells, labels
from leafscape.io.tables import Table, read_table
from leafscape.spectra.library.columns import (
    CENSORED,
    SAMPLE_COLUMNS,
    column_names,
    described,
    descriptive_columns,
    header_of,
    is_numeric,
    joint_text,
    merge_rows,
)
from leafscape.spectra.library.store import as_texts, is_scan_counter

FILE_COLUMNS = (*labels.FILE_COLUMNS, "spectrum", "spectra")


@dataclass(frozen=True)
class Joined:
    """The spectra's columns with the table's added, and what did not fit."""

    frame: pd.DataFrame
    analyses: pd.DataFrame
    """The table's rows as they were, and ``codes``, equal for the rows of one sample."""
    codes: np.ndarray
    left_out: list[tuple[str, str, str]]
    notes: list[str]
    warnings: list[str]
    units: dict[str, str]


def join_table(
    frame: pd.DataFrame,
    names: np.ndarray,
    named_by: list[str],
    source: Any,
    on: list[str],
    whole: bool,
) -> Joined:
    """Join a table, given as a file or a DataFrame.

    Its repeated rows are repeat analyses, and are averaged. ``names`` are the samples', from the
    columns ``named_by``. ``whole`` is false in a preview of the first spectra, where no row need
    match.
    """
    table = read_table(source, expect=[*on, *named_by, *SAMPLE_COLUMNS, *FILE_COLUMNS])
    if not len(table):
        raise InputError(f"{table.source}: it has no rows to join")
    rows = descriptive_columns(table, table.columns)
    header = header_of(frame, "the spectra")
    # Letter case is ignored, unless it is all that tells two samples apart.
    fold = len(set(map(str.casefold, names))) == len(set(names))
    if on := on or (named_by if len(named_by) > 1 else []):
        theirs = [table.require(column) for column in on]
        ours = _keys(joint_text(frame, [header.require(column) for column in on]), fold)
    else:
        theirs, ours = _find_key(frame, names, named_by, table, rows, fold)
        theirs, ours = _add_scan_numbers(frame, rows, theirs, ours, fold)
    keys = _keys(joint_text(rows, theirs), fold)
    # A row with no key stands alone, and matches nothing.
    keys = np.where(keys == "", "\n" + table.lines.astype(str).astype(object), keys)
    codes, distinct = pd.factorize(keys)
    match = pd.Index(distinct).get_indexer(ours)
    if whole and (match < 0).all():
        raise InputError(
            f"{table.source}: no value of {' and '.join(theirs)}, such as "
            f"{joint_text(rows[:1], theirs)[0]!r}, matches a spectrum, such as {names[0]!r}; name "
            f"the shared columns with `join_on`, or the shared part of names with `sample_pattern`"
        )
    if len(distinct) < len(keys):
        rows = rows[[name for name in rows if name in theirs or not is_scan_counter(name)]]
    _refuse_conflicts(table, rows.drop(columns=theirs), codes, keys)
    added = merge_rows(rows, codes).reindex(match).reset_index(drop=True)
    added = added.fillna({name: "" for name in rows if not is_numeric(rows[name])})
    joined, warnings = _add_columns(frame, header, added, theirs)
    if (lacking := match < 0).any():
        warnings.append(
            f"{lacking.sum():,} of {len(match):,} spectra, such as {names[lacking][0]}, have no "
            f"row in {table.source}. They are kept, without its columns' values."
        )
    unused = table.lines[~np.isin(codes, match)]
    left_out = [(table.source, f"line {line}", "no spectrum matches it") for line in unused]
    notes = [f"{table.source} is joined by {' and '.join(theirs)}."]
    return Joined(joined, rows.drop(columns=theirs), codes, left_out, notes, warnings, table.units)


def _keys(texts: np.ndarray, fold: bool) -> np.ndarray:
    plain = (labels.without_ending(labels.plain_name(text, fold)) for text in texts)
    return np.array(list(plain), dtype=object)


def _find_key(
    frame: pd.DataFrame,
    names: np.ndarray,
    named_by: list[str],
    table: Table,
    rows: pd.DataFrame,
    fold: bool,
) -> tuple[list[str], np.ndarray]:
    """The table's column that names the most spectra, and the spectra's keys in its terms."""
    naming = {cells.key(name) for name in (*named_by, *FILE_COLUMNS, *SAMPLE_COLUMNS)}
    # A trait's 1, 2, 3 must not pass for names; nor may row numbers, which sorting changes.
    candidates = [n for n in described(rows) if cells.key(n) in naming or not is_numeric(rows[n])]
    if not candidates or (not named_by and (names == column_names(frame, [])).all()):
        raise InputError(f"{table.source}: cannot tell what to join it by; set `join_on`")
    ours = [
        _keys(names, fold),
        *([_keys(as_texts(frame["file"]), fold)] if "file" in frame else []),
    ]
    fits, doubt = [], None
    for column in candidates:
        index = labels.NameIndex(_keys(as_texts(rows[column]), fold), table.source, fold)
        for keys in ours:
            try:
                entries = index.entries_for(keys)
            except InputError as error:
                doubt = doubt or error
                continue
            matches = sum(entries[key] is not None for key in keys)
            found = np.array([entries[key] or key for key in keys], dtype=object)
            fits.append(((matches > 0, cells.key(column) in naming, matches), column, found))
    if doubt and not any(fit[0] for fit, _, _ in fits):
        raise doubt
    _, column, found = max(fits, key=lambda candidate: candidate[0])
    return [column], found


def _add_scan_numbers(
    frame: pd.DataFrame, rows: pd.DataFrame, theirs: list[str], ours: np.ndarray, fold: bool
) -> tuple[list[str], np.ndarray]:
    """Join scan by scan, if the table numbers the replicates just as the spectra do."""
    for counter in filter(is_scan_counter, rows):
        if counter not in theirs and (own := header_of(frame, "the spectra").find(counter)):
            scans = ours + "/" + _keys(as_texts(frame[own]), fold)
            listed = pd.Index(ours).isin(_keys(joint_text(rows, theirs), fold))
            if set(scans[listed]) <= set(_keys(joint_text(rows, [*theirs, counter]), fold)):
                return [*theirs, counter], scans
    return theirs, ours


def _refuse_conflicts(
    table: Table, rows: pd.DataFrame, codes: np.ndarray, keys: np.ndarray
) -> None:
    for name in described(rows):
        if is_numeric(rows[name]):
            continue
        texts = rows[name].where(rows[name] != "")
        first = texts.groupby(codes).transform("first")
        if len(differing := np.flatnonzero(texts.notna() & (texts != first))):
            row = differing[0]
            raise InputError(
                f"{table.source}, line {table.lines[row]}: {keys[row]!r} has {name} "
                f"{texts[row]!r} here and {first[row]!r} above. Repeated rows may differ only in "
                f"numbers; if they are different samples, add a column to `join_on`"
            )


def _add_columns(
    frame: pd.DataFrame, header: Table, added: pd.DataFrame, keys: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Where both have a column the table's values win, and the spectra's fill its gaps."""
    joined, warnings = dict(frame.items()), []
    for name in added:
        if name.endswith(CENSORED):
            column = name.removesuffix(CENSORED)
            joined[(header.find(column) or column) + CENSORED] = added[name]
        elif (shared := header.find(name)) is None:
            joined[name] = added[name]
        elif name not in keys:
            old, new = as_texts(frame[shared]), as_texts(added[name])
            if ((old != new) & (old != "") & (new != "")).any():
                joined[f"{shared} (spectra)"] = frame[shared]
                warnings.append(
                    f"The joined table and the spectra disagree on {shared}. The table's values "
                    f"are used, and the others are kept as '{shared} (spectra)'."
                )
            if is_numeric(added[name]) and is_numeric(frame[shared]):
                joined[shared] = added[name].fillna(frame[shared])
            else:
                joined[shared] = pd.Series(np.where(new == "", old, new))
    return pd.DataFrame(joined), warnings
