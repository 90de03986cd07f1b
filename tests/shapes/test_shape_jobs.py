import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from drawn_leaves import Scene, area, as_text, blade, leaf
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import leafscape
from leafscape.engine import execution
from leafscape.errors import InputError, RunError
from leafscape.shapes import measure_leaves
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.morphospace import fitting as morphospace
from leafscape.shapes.outlines import importing, library
from leafscape.shapes.outlines.kernels.geometry import resample

FAMILIES, EACH = 3, 24
SMALL = {"thresholds": 60, "permutations": 30}


def write_leaves(folder, numbers, families=FAMILIES):
    for family in range(families):
        (folder / f"family{family}").mkdir(parents=True, exist_ok=True)
        for number in numbers:
            outline = 100 * leaf(1000 * family + number, family)
            (folder / f"family{family}/{family}_{number}.txt").write_text(as_text(outline))
    return folder


def table(output, name):
    [path] = output.glob(f"*/{name}")
    return pd.read_csv(path)


def curves(output):
    return xr.open_zarr(output / "descriptors/shapes.zarr", chunks=None)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, run_job):
    folder = write_leaves(tmp_path_factory.mktemp("leaves"), range(EACH))
    (folder / "lone.txt").write_text(as_text(leaf(7)))
    # Six kinds in three families overlap, so that predictions are a real test.
    rows = [
        (
            f"{f}_{n}.txt",
            f"$kind{f}{n % 2}" if n else f"$KIND{f}0",
            f"plant{n % 3}",
            f"clade{f // 2}",
            n / 2,
        )
        for f in range(FAMILIES)
        for n in range(EACH)
    ]
    rows += [("lone.txt", "<b>rare</b>", "plant0", "", 1), ("absent.txt", "x", "", "", 2)]
    labels = folder / "labels.csv"
    pd.DataFrame(rows, columns=["file", "kind", "plant", "order", "lat"]).to_csv(
        labels, index=False
    )
    settings = {"labels": labels, "label": "kind", "group": "plant", "clade": "order"}
    return folder, run_job(
        "leaf_shapes", leaves=folder, pixels_per_cm=50, variance=0.8, **settings, **SMALL
    )


def test_the_job_writes_the_promised_files(labelled):
    _, output = labelled
    leaves, scores = table(output, "leaves.csv"), table(output, "scores.csv")
    assert {"file", "leaf", "area", "perimeter", "circularity", "pc1", "lat"} <= set(leaves)
    assert leaves["area"][0] == pytest.approx(area(100 * leaf(0, 0)) / 50**2, rel=1e-4)
    assert leaves["lat"][:3].tolist() == [0, 0.5, 1]
    assert curves(output)["euler_characteristic"].sizes == {"leaf": 73, "ring": 16, "threshold": 60}
    assert {"traditional", "persistent_homology", "combined", "all"} <= set(scores["model"])
    assert set(scores["split"]) == {"leave_one_out", "leave_group_out"}
    assert table(output, "classes.csv")["leaves"].tolist() == [12] * 6
    assert table(output, "clades.csv")["classes"].tolist() == [4, 2]
    tests = table(output, "permutations.csv")
    assert tests["permuted_mean"].between(0.1, 0.23).all()
    assert tests["p_value"].tolist() == pytest.approx([1 / 31] * 5)
    reasons = pd.read_csv(output / "classes/left_out.csv")["reason"].tolist()
    assert reasons == ["names no leaf", "class <b>rare</b> has under 2 leaves"]
    page = (output / "report.html").read_text()
    assert "&lt;b&gt;rare" in page
    assert "<b>rare" not in page


def test_scores_equal_refitting_with_scikit_learn(labelled):
    _, output = labelled
    leaves = table(output, "leaves.csv")[:-1]
    values = curves(output)["euler_characteristic"].to_numpy().reshape(73, -1).astype(float)
    kinds = leaves["kind"].str.lower().to_numpy()
    model = LinearDiscriminantAnalysis(priors=np.full(6, 1 / 6))

    def hits(scores, held):
        return (model.fit(scores[~held], kinds[~held]).predict(scores[held]) == kinds[held]).sum()

    once = PCA(0.8).fit_transform(values)[:-1]
    by_leaf = sum(hits(once, np.arange(72) == row) for row in range(72))
    plants = [(leaves["plant"] == plant).to_numpy() for plant in leaves["plant"].unique()]
    by_plant = sum(
        hits(PCA(0.8).fit(values[:-1][~held]).transform(values[:-1]), held) for held in plants
    )
    scores = table(output, "scores.csv").query("model == 'persistent_homology'")["value"]
    assert scores.tolist() == pytest.approx([by_leaf / 72, by_plant / 72])


def test_the_out_of_core_morphospace_equals_the_exact_one(labelled, run_step, monkeypatch):
    _, output = labelled
    monkeypatch.setattr(morphospace, "EXACT_LEAVES", 50)
    monkeypatch.setattr(morphospace, "PART_LEAVES", 32)
    folder = run_step("leaf_morphospace", shapes=output / "descriptors", variance=0.8)
    streamed, exact = (
        xr.open_zarr(x / "morphospace.zarr") for x in (folder, output / "morphospace")
    )
    np.testing.assert_allclose(streamed["variance"], exact["variance"], rtol=0.01)
    np.testing.assert_allclose(streamed["score"][:, :2], exact["score"][:, :2], atol=0.02)
    assert not list(folder.glob("scratch*"))


def test_new_leaves_are_placed_and_classified_by_a_stored_model(labelled, run_job, tmp_path):
    folder, model = labelled
    write_leaves(tmp_path, [100, 101])
    shutil.copy(folder / "family0/0_0.txt", tmp_path / "a_known_leaf.txt")
    (tmp_path / "star.txt").write_text(
        as_text(leaf(1) * (1 + 0.8 * np.sin(np.arange(500) / 3))[:, None])
    )
    leaves = table(run_job("leaf_projection", model=model, leaves=tmp_path), "leaves.csv")
    new = leaves[1:-1].dropna(subset="predicted")
    assert len(new) >= 5
    assert new["predicted"].str[5].tolist() == new["file"].str[6].tolist()
    assert leaves[["predicted", "probability"]].iloc[-1].isna().all()
    assert leaves["pc1"][0] == pytest.approx(table(model, "leaves.csv")["pc1"][0], abs=1e-3)
    assert leaves["outlier"].iloc[[0, -1]].tolist() == [False, True]


def test_a_margin_unlike_the_models_makes_an_outlier(labelled, run_job, tmp_path, no_report):
    _, model = labelled
    outline = resample(100 * leaf(0, 0), 2000)
    (tmp_path / "fringed.txt").write_text(
        as_text(outline * (1 + 0.002 * np.sin(np.arange(2000) * np.pi / 4))[:, None])
    )
    for descriptors, expected in (("all", True), ("combined", False)):
        output = run_job(
            "leaf_projection", model=model, leaves=tmp_path / "fringed.txt", descriptors=descriptors
        )
        assert table(output, "leaves.csv")["outlier"].tolist() == [expected]


def test_mistakes_in_labels_are_found_before_any_work(labelled):
    folder, _ = labelled
    with pytest.raises(InputError, match="did you mean 'kind'"):
        leafscape.check("leaf_shapes", leaves=folder, labels=folder / "labels.csv", label="kinds")
    with pytest.raises(InputError, match="no table of labels"):
        leafscape.check("leaf_shapes", leaves=folder, group="plant")


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(execution, "_write_report", lambda *arguments: "")


def test_only_new_files_are_processed_and_the_result_is_a_fresh_runs(
    tmp_path, run_job, monkeypatch, no_report
):
    for module in (library, importing):
        monkeypatch.setattr(module, "CHUNK_POINTS", 1700)
    folder, output = write_leaves(tmp_path / "leaves", [0, 2, 4, 6]), tmp_path / "out"
    run_job("leaf_shapes", output, leaves=folder, **SMALL)
    write_leaves(folder, [1], families=2)
    (folder / "family0/0_4.txt").unlink()
    (folder / "family2/2_0.txt").write_text(as_text(leaf(77)))
    read, described = [], []
    read_leaves, describe = importing.read_leaves, shape_store.describe
    monkeypatch.setattr(importing, "read_leaves", lambda *a: read.append(1) or read_leaves(*a))
    monkeypatch.setattr(shape_store, "describe", lambda *a: described.extend(a[0]) or describe(*a))
    run_job("leaf_shapes", output, leaves=folder, **SMALL)
    assert (len(read), len(described)) == (3, 3)
    fresh = run_job("leaf_shapes", leaves=folder, **SMALL)
    xr.testing.assert_equal(curves(output), curves(fresh))
    pd.testing.assert_frame_equal(table(output, "leaves.csv"), table(fresh, "leaves.csv"))
    assert set(table(fresh, "scores.csv")["target"]) == {"folder"}


def test_one_leaf_and_one_bad_file_are_no_error(tmp_path, run_job):
    with zipfile.ZipFile(tmp_path / "leaves.zip", "w") as archive:
        with archive.open("leaf.png", "w") as member:
            Scene().paint(blade(300, 200)).image().save(member, "PNG")
        archive.writestr("broken.jpg", "not an image")
        archive.writestr("README.txt", "Collected in May.")
    output = run_job("leaf_shapes", leaves=tmp_path / "leaves.zip")
    assert table(output, "leaves.csv")[["file", "unit"]].to_numpy().tolist() == [["leaf.png", "px"]]
    assert table(output, "left_out.csv")["source"].tolist() == ["broken.jpg", "README.txt"]
    assert "no classes" in json.loads((output / "classes/summary.json").read_text())["obstacle"]
    assert not list(output.glob("*/scores.csv"))


def test_many_failures_fail_the_job_and_none_read_is_an_input_error(tmp_path, run_job, no_report):
    folder = tmp_path / "leaves"
    folder.mkdir()
    for number in range(3):
        (folder / f"{number}.png").write_text("not an image")
    with pytest.raises(InputError, match="no leaf could be read"):
        run_job("leaf_shapes", leaves=folder)
    write_leaves(folder, [0])
    with pytest.raises(RunError, match="3 of 6 files or outlines gave no leaf"):
        run_job("leaf_shapes", tmp_path / "out", leaves=folder, **SMALL)
    assert len(table(tmp_path / "out", "leaves.csv")) == 3


def test_real_leaves_are_told_apart(data, tmp_path, run_job, no_report):
    labels = pd.read_csv(data / "leaves/kew100/labels.csv")
    chosen = labels[labels["species"].isin(sorted(set(labels["species"]))[::10])]
    with zipfile.ZipFile(data / "leaves/kew100/images.zip") as archive:
        wanted = set(chosen["file"])
        archive.extractall(tmp_path, [n for n in archive.namelist() if n.split("/")[-1] in wanted])
    output = run_job(
        "leaf_shapes", leaves=tmp_path, labels=data / "leaves/kew100/labels.csv", permutations=0
    )
    accuracy = table(output, "scores.csv").set_index("model")["value"]
    assert len(table(output, "leaves.csv")) == len(chosen)
    assert accuracy["persistent_homology"] > 0.85
    assert accuracy["all"] > 0.97


def test_the_model_is_labelled_arrays_that_plain_xarray_reads(labelled):
    model = xr.open_zarr(labelled[1] / "classes/shape_model.zarr")
    assert model["axes"].dims == ("component", "ring", "threshold")
    weights = model["classifiers_traditional_weights"]
    assert weights.sel({"classifiers_traditional_feature": "solidity"})["class"].size == 6
    assert all({"units", "long_name"} <= set(x.attrs) for x in model.data_vars.values())


def test_exports_hold_the_leaves_of_the_table(labelled):
    _, output = labelled
    leaves = table(output, "leaves.csv")
    for name in ("outlines.csv", "outlines.tps"):
        again = measure_leaves(output / "export" / name)
        assert again["name"].astype(int).tolist() == list(range(1, 74))
        np.testing.assert_allclose(again["area"], leaves["area"], rtol=1e-3)
        np.testing.assert_allclose(again["aspect_ratio"], leaves["aspect_ratio"], rtol=0.02)
    fourier = curves(output)["elliptic_fourier"].sel(harmonic=2, coefficient="c")
    np.testing.assert_allclose(table(output, "fourier.csv")["C2"], fourier, rtol=1e-5)
    scores = table(output, "morphospace_scores.csv")
    pd.testing.assert_frame_equal(scores[["file", "pc2"]], leaves[["file", "pc2"]], rtol=1e-5)


def test_overlapping_leaves_are_measured_but_not_analysed(tmp_path, run_job, no_report):
    folder = write_leaves(tmp_path / "leaves", range(3), families=2)
    scene = Scene().paint(blade(300, 250, degrees=0)).paint(blade(440, 275, degrees=10))
    scene.image().save(folder / "family0/heap.png")
    output = run_job("leaf_shapes", leaves=folder, **SMALL)
    leaves, summary = table(output, "leaves.csv"), (output / "classes/summary.json").read_text()
    assert leaves["file"][leaves["predicted"].isna()].tolist() == ["family0/heap.png"]
    assert json.loads(summary)["flagged"] == leaves["flags"].notna().sum() > 0
    assert leaves["pc1"][leaves["predicted"].notna()].mean() == pytest.approx(0, abs=1e-3)
    assert len(table(output, "fourier.csv")) == 6


def test_a_treatment_that_does_nothing_is_not_significant(data, run_job, no_report):
    files = {"leaves": "null_treatment.zip", "labels": "null_treatment.csv"}
    files = {name: data / "cases/shapes" / file for name, file in files.items()}
    output = run_job(
        "leaf_shapes", **files, label="treatment", group="plant", permutations=199, folds=2
    )
    for name in ("permutations.csv", "permanova.csv"):
        assert table(output, name)["p_value"].min() > 0.05
        assert set(table(output, name)["permuted"]) == {"whole groups"}
