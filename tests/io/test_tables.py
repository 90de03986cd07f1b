import gzip
import io
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import rdata
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.io import omissions, rows
from leafscape.io.tables import Table, csv_bytes, iter_tables, read_table

CLEAN = "species,lat,sla\nAcer négundo,-23.5,12.125\nBetula nana,68.25,\nCarex,1,1500\n"
FRAME = pd.read_csv(io.StringIO(CLEAN))
R_FRAME = FRAME.astype({"species": object}).set_axis(FRAME.columns.astype(object), axis=1)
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


def r_file(write, content):
    with tempfile.NamedTemporaryFile() as file:
        write(file.name, content)
        return file.read()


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
    "row names": FRAME.to_csv().encode(),
    "rds": r_file(rdata.write_rds, R_FRAME),
    "rdata": r_file(rdata.write_rda, {"note": R_FRAME[["lat"]], "leaves": R_FRAME}),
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
    with omissions.collecting() as skipped:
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


@pytest.mark.parametrize("form", ["clean", "utf-16", "gzip", "zip", "parquet", "excel", "rds"])
def test_damaged_tables_give_a_result_or_a_message(saved, form):
    assert_survives_damage(read, saved(FORMS[form]), count=60)


def everything(path, size=None):
    """All that can be learned from a table, or its error."""
    try:
        with omissions.collecting() as skipped:
            parts = list(iter_tables(path, size))
        cells = [[np.concatenate([p.text(c) for p in parts]).tolist()] for c in parts[0].columns]
        numbers = [str(parts[0].values(c).tolist()) for c in parts[0].columns]
        return cells, numbers, [p.lines.tolist() for p in parts], skipped
    except InputError as error:
        return str(error)


ODD_LINES = [
    *("", ",,", " , ,", "a,b,c", '"a","b","c"', "Total,1,2", "a note", "x,1", "x,1,2,3", "x,1,2,"),
    *('"two\nlines",1,2', '"open,1,2', 'x, "1",2', 'it"s,1,2', "NA,NA,NA", "x, 1 ,<2", "'=x,+1,.5"),
    *('"a,b","1,5",1e3', "x,inf,nan", "x,1_0,0x10", "é,\N{MINUS SIGN}1,", '"a""b"c,1,2'),
]


@given(
    st.lists(st.tuples(st.integers(40, 130), st.sampled_from(ODD_LINES)), max_size=2),
    st.sampled_from([None, 7, 100]),
    st.sampled_from(["", "\n", "\n,,\n\n"]),
)
@settings(max_examples=150)
def test_blocks_read_as_rows_do(saved, monkeypatch, odd, size, end):
    lines = ["a,b,c", *(f"leaf {n},{n / 8},{n}" for n in range(120))]
    for position, line in odd:
        lines.insert(position, line)
    path = saved("\n".join(lines) + end)
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 300)
    with monkeypatch.context() as patch:
        patch.setattr(rows.DelimitedText, "blocks", lambda *_: ())
        patch.setattr(Table, "_plain_numbers", lambda *_: None)
        expected = everything(path, size)
    assert everything(path, size) == expected


def test_a_clean_table_is_read_in_blocks(saved, monkeypatch):
    values = np.random.default_rng(0).normal(size=(300, 70))
    path, parse, sizes = (
        saved(pd.DataFrame(values).add_prefix("x").to_csv()),
        rows.DelimitedText._parse,
        [],
    )
    monkeypatch.setattr(
        rows.DelimitedText, "_parse", lambda *a: sizes.append(len((t := parse(*a)) or ())) or t
    )
    table = read_table(path)
    np.testing.assert_array_equal(table.matrix(table.columns[1:]), values)
    assert sum(sizes) == 251


def test_a_small_archive_of_millions_of_rows_is_refused_before_it_is_parsed(saved):
    path = saved(zipped("lat,lon,sla\n" + "1,2,3\n" * 5_100_000))
    with pytest.raises(InputError, match="more than 5,000,000 rows"):
        read_table(path)
    assert len(next(iter_tables(path, 10))) == 10


@pytest.mark.parametrize("form", ["csv", "parquet", "rds"])
def test_too_many_cells_are_refused(saved, monkeypatch, form):
    frame = pd.DataFrame(np.ones((200, 5)), columns=pd.Index([*"abcde"], object))
    written = {"csv": frame.to_csv, "parquet": frame.to_parquet}
    monkeypatch.setattr(rows, "MAX_CELLS", 500)
    with pytest.raises(InputError, match="more than 500 cells"):
        read_table(saved(written.get(form, lambda: r_file(rdata.write_rds, frame))()))


def test_r_data_reads_as_rdata_itself_reads_it(data):
    path = data / "traits/sources/glopnet_china_georef.RData"
    [expected], table = rdata.read_rda(path, default_encoding="latin1").values(), read_table(path)
    assert table.columns == list(expected)
    for name in ("genus.species", "GF", "dataset"):
        texts = expected[name].astype(object).fillna("").str.strip()
        assert table.text(name).tolist() == texts.tolist()
    for name in ("LMA", "amass"):
        np.testing.assert_array_equal(table.numbers(name), expected[name].astype(float))


def test_numbers_as_headings_and_unnamed_row_names_keep_their_header(saved):
    assert read_table(saved("id,350,351\na,8.00,5.00\nb,1,2\n"), ["800", "500"]).columns[1] == "350"
    assert read_table(saved('"","slope"\n"Intercept",1\n"Wave_500",2\n')).columns[1] == "slope"


@given(st.lists(st.floats(width=32) | st.floats() | st.integers(-9, 9), min_size=1, max_size=9))
def test_tables_are_written_as_pandas_writes_them(values):
    count = np.arange(len(values))
    with np.errstate(over="ignore"):
        frame = pd.DataFrame({"x": np.array(values, float), "y": np.array(values, np.float32)})
    frame = frame.assign(
        count=count,
        flag=count > 1,
        name=pd.array([['a "b"', "c,d", None, "", "é\nf"][n % 5] for n in count], "str"),
        kind=pd.Categorical.from_codes(count % 3 - 1, ["u", "v"]),
        mixed=np.array([[1, 1.0, True, None, "t"][n % 5] for n in count], object),
        gaps=pd.array([n or None for n in count], "Int64"),
        day=pd.to_datetime(count, unit="D"),
    )
    for part in (frame, frame[["name"]], frame.iloc[:0]):
        assert csv_bytes(part).decode() == part.to_csv(index=False, lineterminator="\n")
