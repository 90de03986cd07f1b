import shutil

import numpy as np
import pandas as pd
import pytest
from drawn_leaves import Scene, area, blade
from PIL import Image

from leafscape import InputError
from leafscape.maps.records.assembly import trait_records
from leafscape.shapes.samples.masses import read_masses

SMALL = blade(90, 80, 120, 60)
CM2 = area(SMALL) / 20**2
LABELS = """file,Sample,species,lat,lon,side
a1.png,007,Quercus robur,51.5,10.2,up
a2.png,007,Quercus robur,51.5,10.2,down
b.png,b,Fagus sylvatica,50.1,9.0,up
c.png,c,Fagus sylvatica,50.1,9.0,up
d.png,d,Fagus sylvatica,50.1,9.0,up
broken.png,d,Fagus sylvatica,50.1,9.0,up
"""


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("campaign") / "scans"
    folder.mkdir()
    for name, count in {"a1": 2, "a2": 1, "b": 1, "c": 1, "d": 1}.items():
        scene = Scene(width=360, height=160)
        for number in range(count):
            scene.paint(np.add(SMALL, (170 * number, 0)))
        scene.image().save(folder / f"{name}.png")
    (folder / "broken.png").write_text("not an image")
    (folder.parent / "labels.csv").write_text(LABELS)
    return folder


@pytest.fixture(scope="module")
def outlines(scans, run_step):
    return run_step("leaf_outlines", leaves=scans, pixels_per_cm=20)


def samples(run_step, outlines, scans, masses):
    labels, masses = scans.parent / "labels.csv", pd.DataFrame(masses)
    folder = run_step("leaf_samples", outlines=outlines, labels=labels, masses=masses)
    table = pd.read_csv(folder / "samples.csv", dtype={"sample": str})
    return table, pd.read_csv(folder / "left_out.csv")["reason"].tolist()


def test_samples_sum_their_images_and_are_trait_records(run_step, outlines, scans):
    masses = {"sample": ["7", "b", "d", "z"], "dry_mass (mg)": [250, 60, 70, 1]}
    table, reasons = samples(run_step, outlines, scans, masses)
    assert list(table)[:5] == ["sample", "leaves", "area", "dry_mass", "sla"]
    assert table[["sample", "leaves"]].to_numpy().tolist() == [
        ["007", 3],
        ["b", 1],
        ["c", 1],
        ["d", 1],
    ]
    expected = [3 * CM2 / 0.25 / 10, CM2 / 0.06 / 10, np.nan, np.nan]
    np.testing.assert_allclose(table["sla"], expected, rtol=0.01)
    assert table["side"].isna().tolist() == [True, False, False, False]
    assert reasons == ["a mass with no leaves", "it has no mass", "a file of it gave no leaf"]
    records = trait_records(table)
    np.testing.assert_allclose(sorted(records["sla"].dropna()), sorted(table["sla"].dropna()))


def test_masses_by_file_are_summed_only_if_all_are_there(run_step, outlines, scans):
    masses = {"file": ["a1", "a2", "b", "c"], "dry_mass_g": [0.15, 0.1, 0.06, 60]}
    table, reasons = samples(run_step, outlines, scans, masses)
    assert table["dry_mass"][0] == pytest.approx(0.25)
    assert reasons[0].startswith("no leaf has such an SLA")
    table, reasons = samples(run_step, outlines, scans, {k: v[1:] for k, v in masses.items()})
    assert np.isnan(table["sla"][0])
    assert reasons[0] == "only some of its files have a mass"


@pytest.mark.parametrize(
    "text",
    [
        "file,dry_mass [g]\na,0.25\n",
        "file;Leaf dry weight (mg)\na;250,0\n",
        "file,dry_mass,unit\na,250,mg\n",
        "sample,dry_mass\na,0.25 g\n",
        "file,dry_mass,fresh_mass\n,µg,g\na,250000,1\n",
    ],
)
def test_masses_as_people_write_them(tmp_path, text):
    (tmp_path / "masses.csv").write_text(text)
    assert read_masses(tmp_path / "masses.csv").grams.tolist() == pytest.approx([0.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,dry_mass\na,0.25\n", "has no unit"),
        ("file,dry_mass (oz)\na,0.25\n", "is in oz"),
        ("file,dry_mass_g,unit\na,0.25,mg\n", "is in g and mg"),
        ("file,mass (g)\na,0.25\n", "no column 'dry_mass'"),
    ],
)
def test_a_mass_of_unknown_unit_is_refused(tmp_path, text, message):
    (tmp_path / "masses.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_masses(tmp_path / "masses.csv")


def test_overlays_and_corrections_survive_a_rerun(scans, run_step, tmp_path):
    folder, output = shutil.copytree(scans, tmp_path / "scans"), tmp_path / "out"
    corrections = tmp_path / "corrections.csv"
    corrections.write_text("file,action,x,y\nA1,drop,90,80\n")
    first = run_step("leaf_outlines", output, leaves=folder, corrections=corrections)
    drawn = (first / "overlays/b.png.jpg").read_bytes()
    (folder / "c.png").unlink()
    (folder / "gone.png").symlink_to("nowhere.png")
    run_step("leaf_outlines", folder / "old", leaves=folder / "b.png")
    second = run_step("leaf_outlines", output, leaves=folder, corrections=corrections)
    names = sorted(path.name for path in (second / "overlays").iterdir())
    assert names == [f"{name}.png.jpg" for name in ("a1", "a2", "b", "d")]
    assert (second / "overlays/b.png.jpg").read_bytes() == drawn
    assert Image.open(second / "overlays/a1.png.jpg").size == (360, 160)
    reasons = set(pd.read_csv(second / "left_out.csv")["reason"])
    assert reasons > {"dropped by corrections", "a link to a file that is not there"}
    assert "the results of a leafscape job" in reasons
    corrections.write_text("file,action,x,y\nabsent.png,drop,90,80\n")
    with pytest.raises(InputError, match="line 2: its file is not among the leaves"):
        run_step("leaf_outlines", output, leaves=folder, corrections=corrections)
