import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from drawn_leaves import area, as_text, disc, leaf
from roifile import ImagejRoi

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.io.files import read_bytes
from leafscape.io.tables import read_table
from leafscape.shapes.labels import Labels, folder_columns
from leafscape.shapes.outlines.readers.leaves import Reading, read_leaves
from leafscape.shapes.outlines.readers.outline import Outline
from leafscape.shapes.outlines.readers.sources import list_sources, read_source

POINTS = (100 * leaf(1)[::10]).round(4)
PLAIN = as_text(POINTS)
RING = disc(0, 0, 100)[::5]
ARCS = (RING[:21], RING[40:][::-1], RING[20:41])
SAMPLES = {
    "xy.txt": PLAIN,
    "xy.csv": "x,y\n" + as_text(POINTS, ","),
    "leaf.tps": "LM=1\n0 0\nCURVES=3\n"
    + "".join(f"POINTS={len(arc)}\n{as_text(arc, ' ')}" for arc in ARCS)
    + "IMAGE=a.jpg\nID=0\nSCALE=0.01\n",
    "leaf.chc": "my leaf_1 5 5 2.5E-01 121 "
    + " ".join("0" * 10 + "6" * 10 + "4" * 10 + "2" * 10)
    + " -1\n",
    "leaf.nef": "#CONST 0 0 0 0\n#HARMO 2\nfirst_1\n 2 0 0 1\n 0 0 0 0\n",
    "leaf.mom": "~first\ntype 2\n" + as_text(RING, " "),
}


def read(text, encoding="utf-8", **settings):
    return read_leaves(text.encode(encoding), False, Reading(**settings))


def numbered(separator, start=1):
    return "".join(f"{n}{separator}{x}{separator}{y}\n" for n, (x, y) in enumerate(POINTS, start))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("\n", "\r"),
        "\ufeff" + as_text(POINTS, ", ") + "\n\n",
        as_text(POINTS, "   ").replace(".", ","),
        "X;Y\n" + as_text(POINTS, ";").replace(".", ","),
        "Leaf 3 of 12\n\nx (px)\ty (px)\n" + PLAIN + "end of file\n",
        "y,x\n" + as_text(POINTS[:, ::-1], ","),
        " ,X,Y\n" + numbered(","),
        '"x" "y"\n' + numbered(" "),
        "V1,V2\n" + as_text(POINTS, ","),
        numbered("\t", 0),
        "\n".join(" ".join(map(str, row)) for row in POINTS.T),
    ],
)
def test_coordinates_as_people_save_them(text):
    for encoding in ("utf-8", "utf-16"):
        [outline] = read(text.removeprefix("\ufeff") if encoding == "utf-16" else text, encoding)
        np.testing.assert_allclose(outline.points, POINTS)


def test_a_table_of_several_outlines():
    rows = [f"{name},{x},{y}\n" for name, points in (("a", POINTS), ("b", RING)) for x, y in points]
    found = read("id,x,y\n" + "".join(rows))
    assert [(x.name, len(x.points)) for x in found] == [("a", len(POINTS)), ("b", len(RING))]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (as_text(RING[:35]), "an open curve"),
        (as_text(np.random.default_rng(0).permutation(leaf(1))), "must be in order"),
        ("0 0\n1 1\n2 2\n1 1\n", "enclose no area"),
        (as_text(np.random.default_rng(0).permutation(RING[::4])), "must be in order"),
        ("1 2\n3 4\n", "2 points"),
        (PLAIN + "12.5", f"line {len(POINTS) + 1}: need an x and a y"),
        ("0 0\n1 0\n1 one\n1 1\n0 1\n", "line 3"),
        ("0 0\n1 0\nnan 1\n0 1\n", "not a finite number"),
        ("", "no x y coordinates"),
        ("LM=3\n0 0\n1 0\n1 1\nID=a\n", "landmarks are not one"),
        (SAMPLES["leaf.tps"].replace("POINTS=20", "POINTS=25"), "20 points follow"),
        (SAMPLES["leaf.chc"][:-20], "an open curve"),
        (SAMPLES["leaf.nef"][:-9], "1 harmonics"),
    ],
)
def test_what_is_no_outline_gets_its_reason(text, reason):
    [problem] = read(text)
    assert problem.failure
    assert reason in problem.reason


def test_a_table_of_labels_with_positions_is_no_outline():
    [skipped] = read("file,x,y\n" + "".join(f"{n}.jpg,{x},{y}\n" for n, (x, y) in enumerate(RING)))
    assert not skipped.failure


def test_each_format_gives_its_name_size_and_scale():
    [tps], [chain], [fourier], [momocs] = (
        read(SAMPLES[f"leaf.{x}"]) for x in ("tps", "chc", "nef", "mom")
    )
    assert (tps.name, tps.units_per_cm, tps.area) == ("a.jpg", 100, pytest.approx(area(RING)))
    assert read(SAMPLES["leaf.tps"], tps_units_per_cm=10)[0].units_per_cm == 1000
    assert (chain.name, chain.area, chain.units_per_cm) == ("my leaf_1", 121, 20)
    assert (fourier.name, fourier.area) == ("first_1", pytest.approx(2 * np.pi, rel=1e-3))
    assert read(SAMPLES["leaf.nef"], pixels_per_cm=10)[0].units_per_cm is None
    assert (momocs.name, momocs.area) == ("first", pytest.approx(area(RING)))


def test_one_bad_record_spoils_no_other():
    good, bad = SAMPLES["leaf.mom"], "~second\n1 2\n3\n"
    assert [isinstance(x, Outline) for x in read(good + bad + good)] == [True, False, True]


def read_all(path):
    return {s.name: read_leaves(read_source(s), False, Reading()) for s in list_sources(str(path))}


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_outline_files(tmp_path, name):
    (tmp_path / name).write_text(SAMPLES[name])
    assert_survives_damage(
        lambda p: read_leaves(read_bytes(p), False, Reading()), tmp_path / name, 200
    )


def test_damaged_zips(tmp_path):
    with zipfile.ZipFile(tmp_path / "leaves.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.txt", PLAIN)
        archive.writestr("__MACOSX/a/._1.txt", "junk")
    assert list(read_all(tmp_path / "leaves.zip")) == ["a/1.txt"]
    assert_survives_damage(read_all, tmp_path / "leaves.zip", 200)


def test_every_real_closed_outline_is_read(data):
    found = read_all(data / "leaves/outlines")
    counts = pd.Series(
        {n: sum(isinstance(x, Outline) for x in items) for n, items in found.items()}
    )
    assert counts.groupby(lambda name: "/".join(name.split("/")[:2])).sum().to_dict() == {
        "momocs/bot_lite.mom": 10,
        "momocs/olea.mom": 0,
        "shape/fish_bones.chc": 2,
        "shape/passiflora_classes.txt": 0,
        "shape/passiflora_nef.txt": 3217,
        "tps/AE_data1.tps": 2,
        "tps/JC_data.TPS": 3,
        "tps/allrapanui.tps": 119,
        "xy/arabidopsis": 11,
        "xy/lyco_bryo_shapes.zip": 126,
        "xy/pinnate": 2,
    }
    assert ["open curve" in x.reason for x in found["momocs/olea.mom"]] == [True] * 10
    assert not found["shape/passiflora_classes.txt"][0].failure
    assert [x.area for x in found["shape/fish_bones.chc"]] == pytest.approx(
        [45951, 34342], rel=0.01
    )


def rows_for(tmp_path, table, *leaves):
    (tmp_path / "labels.csv").write_text(table)
    rows = [(leaf, 1, "") if isinstance(leaf, str) else leaf for leaf in leaves]
    frame = pd.DataFrame(rows, columns=["file", "leaf", "name"])
    return Labels(read_table(tmp_path / "labels.csv")).rows_of(frame).tolist()


def test_labels_find_their_files_however_they_are_named(tmp_path):
    table = "File,kind\nA.JPG,1\nC:\\scans\\oak\\b.png,2\nc,3\nd.jpg,4\nelm/e.png,5\nrec,6\n"
    files = ["set.zip/a.jpg", "oak/b.png", "c .txt", "d.txt", "oak/e.png", ("all.nef", 1, "rec_1")]
    assert rows_for(tmp_path, table, *files) == [0, 1, 2, 3, -1, 5]
    by_leaf = "file,leaf,kind\na.jpg,2,x\na.jpg,1,y\n"
    assert rows_for(tmp_path, by_leaf, *(("a.jpg", n, "") for n in (1, 2, 3))) == [1, 0, -1]


def test_numbers_that_a_spreadsheet_respelt_still_name_their_leaves(tmp_path):
    assert rows_for(tmp_path, "file,kind\n7,x\n8.0,y\n", "007.jpg", "8.jpg", "80.jpg") == [0, 1, -1]
    by_leaf = "file,leaf,kind\na.jpg,02,x\na.jpg,1.0,y\n"
    assert rows_for(tmp_path, by_leaf, ("a.jpg", 1, ""), ("a.jpg", 2, "")) == [1, 0]


def test_no_leaf_takes_the_label_of_another(tmp_path):
    table = "file,leaf,kind\na.jpg,2,x\nb.jpg,1,y\nb.jpg,2,z\n"
    assert rows_for(tmp_path, table, ("a.jpg", 1, ""), ("a.jpg", 2, "")) == [-1, 0]
    namesakes = [("a.csv", 1, "b"), ("b.csv", 1, "a")]
    assert rows_for(tmp_path, "file,kind\na.csv,x\nb.csv,y\n", *namesakes) == [0, 1]


@pytest.mark.parametrize(
    ("table", "files", "message"),
    [
        ("file,kind\n1.jpg,x\n", ["a/1.jpg", "b/1.jpg"], "could be a/1.jpg or b/1.jpg"),
        ("file,kind\na/1.jpg,x\nb/1.jpg,y\n", ["1.jpg"], "could be a/1.jpg or b/1.jpg"),
        ("file,kind\n1.jpg,x\n1.jpg,y\n", ["1.jpg"], "lines 2 and 3"),
        ("file,kind\n2.jpg,x\n", ["1.jpg"], "names a leaf"),
    ],
)
def test_ambiguous_labels_are_refused(tmp_path, table, files, message):
    with pytest.raises(InputError, match=message):
        rows_for(tmp_path, table, *files)


def test_folders_label_below_what_all_share():
    columns = folder_columns(pd.Series(["all/oak.zip/red/1.png", "all/elm/2.png"]))
    assert columns.to_numpy().tolist() == [["oak/red", "oak", "red"], ["elm", "elm", ""]]


OUTLINES = [RING, 0.5 * RING + (20, 10), np.add(POINTS, (400, 0))]


def long_table(header, row):
    rows = (row(k, n, x, y) for k, ring in enumerate(OUTLINES) for n, (x, y) in enumerate(ring))
    return header + "".join(rows)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(as_text, OUTLINES)),
        "".join(map(as_text, OUTLINES)),
        "".join(f"x\ty\n{as_text(ring)}" for ring in OUTLINES),
        "".join(f"# leaf\n{as_text(ring)}" for ring in OUTLINES),
        long_table("", lambda k, n, x, y: f"{k} {x} {y}\n"),
        long_table("", lambda k, n, x, y: f"leaf{k},{n},{x},{y}\n"),
        long_table("point,x,y,thing,side\n", lambda k, n, x, y: f"{n},{x},{y},t{k},{n > 25}\n"),
        long_table("name,part,x,y\n", lambda k, n, x, y: f"p{k // 2},{k % 2},{x},{y}\n"),
        "id,wkt\n"
        + "".join(f'a,"POLYGON (({as_text(r, " ")[:-1]}))"|' for r in OUTLINES)
        .replace("\n", ", ")
        .replace("|", "\n"),
        "".join(f'a,"{r[:, 0].tolist()}","{r[:, 1].tolist()}"\n' for r in OUTLINES),
        pd.concat(
            [pd.DataFrame(r, columns=[f"x{k}", f"y{k}"]) for k, r in enumerate(OUTLINES)], axis=1
        ).to_csv(index=False),
        pd.DataFrame(
            [
                {
                    f"{a}.{n}": v
                    for a, line in zip("XY", r.T, strict=True)
                    for n, v in enumerate(line)
                }
                for r in OUTLINES
            ]
        ).to_csv(),
    ],
)
def test_outlines_in_one_table_are_never_fused(text):
    assert [x.area for x in read(text)] == pytest.approx([*map(area, OUTLINES)], rel=1e-4)


def test_outlines_that_cannot_be_told_apart_are_refused():
    [problem] = read(as_text(RING) + as_text(0.99 * RING))
    assert "go round more than once" in problem.reason


def test_damaged_annotations(tmp_path):
    polygon = {"label": "leaf", "points": RING[::4].round().tolist(), "shape_type": "polygon"}
    (tmp_path / "a.json").write_text(json.dumps({"shapes": [polygon], "imagePath": "a.jpg"}))
    ImagejRoi.frompoints(RING.astype(int) + 200).tofile(tmp_path / "a.roi")
    for name, [outline] in read_all(tmp_path).items():
        assert outline.area == pytest.approx(area(RING), rel=0.04)
        assert_survives_damage(
            lambda p: read_leaves(read_bytes(p), False, Reading()), tmp_path / name, 200
        )
