"""A small job that touches every domain, and a comparison of two runs of it."""

import sys
from pathlib import Path

from leafscape.io import files
from leafscape.io.listing import list_files

JOB = Path(__file__).with_suffix(".yaml")


def command(*arguments):
    return [str(Path(sys.executable).with_name("leafscape")), *map(str, arguments)]


def contents(output, url=None):
    """Every byte of every step's results, less the report, whose figures are made from them."""
    place = str(url or output).encode()
    return {
        entry.name: files.read_bytes(entry.url).replace(place, b"OUTPUT")
        for entry in list_files(str(output), results=True)
        if entry.name != "report.html"
    }


def differences(output, reference, url=None):
    found, expected = contents(output, url), contents(reference)
    assert expected
    return sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))
