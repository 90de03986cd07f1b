import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.io.layout import listing_skipped_rows
from leafscape.io.tables import csv_bytes, iter_tables, read_table

CLEAN = "species,lat,sla\nAcer négundo,-23.5,12.125\nBetula nana,68.25,\nCarex,1,1500\n"
FRAME = pd.read_csv(io.StringIO(CLEAN))
SEMICOLONS = CLEAN.replace(",", ";")


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/table.csv", content)
        archive.writestr("folder/README.txt", "Our leaves")
    return buffer.getvalue()


def workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        notes = pd.DataFrame({"field": ["species", "sla"], "meaning": ["x", "y"]})
        notes.to_excel(writer, sheet_name="notes", index=False)
        FRAME.to_excel(writer, sheet_name="data", index=False, startrow=2, startcol=1)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN.encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "decimal commas": SEMICOLONS.replace(".", ",").encode(),
    "thousands": SEMICOLONS.replace(".", ",").replace("1500", "1.500").encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "excel hint": f"sep=;\n{SEMICOLONS}".encode(),
    "title": f"Field season, 2021\n\n{CLEAN}".replace("season,", "season").encode(),
    "padded title": f"Field season,,\n,,\n{CLEAN},,\n".encode(),
    "capitals": CLEAN.replace("species,lat,sla", " Species ,LAT,Sla").encode(),
    "units": CLEAN.replace("sla\n", "sla\n,deg,m2/kg\n").encode(),
    "total": f"{CLEAN}Total,45.75,1512.125\nSource: our notebook\n".encode(),
    "joined": CLEAN.replace("Carex", "species,lat,sla\nCarex").encode(),
    "ragged": CLEAN.replace("68.25,", "68.25").encode(),
    "failed formula": CLEAN.replace("68.25,", "68.25,#DIV/0!").encode(),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "parquet": FRAME.to_parquet(),
    "excel": workbook(),
}


def read(path):
    table = read_table(path, expect=["species", "sla"])
    numbers = table.matrix([table.require("lat"), table.require("sla")])
    return table.text(table.require("species")).tolist(), numbers


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "table").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return tmp_path / "table"

    return save


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_table(saved, form):
    species, numbers = read(saved(FORMS[form]))
    assert species == FRAME["species"].tolist()
    np.testing.assert_array_equal(numbers, FRAME[["lat", "sla"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("68.25", "about 68"), "line 3, column 'lat': 'about 68' is not a number"),
        ("species;lat;sla\na;1;1,500\nb;2;2,250\n", "decimals or thousands"),
        (CLEAN.replace("Betula nana", "Betula, nana,x"), "line 3: 5 cells under a header of 3"),
        (CLEAN.replace("Betula", '"Betula'), "line 3: a quote"),
        (CLEAN[:-6], "line 4: the file ends within a row"),
        (CLEAN.replace("sla", "slaa"), "did you mean 'slaa'"),
        (CLEAN.replace("1500", "1e999"), "not a finite number"),
        (CLEAN.replace("1500", "1_500"), "not a number"),
        ("\n\n", "empty"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


def test_rows_that_are_not_data_are_listed_and_units_kept(saved):
    with listing_skipped_rows() as skipped:
        table = read_table(saved(FORMS["units"] + b"Mean,15,756\n"))
    assert table.units == {"lat": "deg", "sla": "m2/kg"}
    assert [line for _, line in skipped] == ["line 2", "line 6"]


@pytest.mark.parametrize("form", ["clean", "parquet", "excel"])
def test_parts_make_up_the_whole(saved, form):
    parts = list(iter_tables(saved(FORMS[form]), 2, expect=["sla"]))
    assert [part.numbers("lat").tolist() for part in parts] == [[-23.5, 68.25], [1]]


@given(st.lists(st.text("=+-@'ab,\"", min_size=1, max_size=5), min_size=1, max_size=6))
def test_written_text_is_no_formula_and_reads_back_the_same(tmp_path, texts):
    frame = pd.DataFrame({"n": range(len(texts)), "name": texts, "m": 1})
    (tmp_path / "t.csv").write_bytes(csv_bytes(frame))
    assert not pd.read_csv(tmp_path / "t.csv")["name"].str.match("[=+@-]").any()
    assert read_table(tmp_path / "t.csv").text("name").tolist() == texts


@pytest.mark.parametrize("form", ["clean", "utf-16", "gzip", "zip", "parquet", "excel"])
def test_damaged_tables_give_a_result_or_a_message(saved, form):
    assert_survives_damage(read, saved(FORMS[form]), count=150)
