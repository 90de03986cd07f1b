import json
import shutil

import numpy as np
import pytest
import toy
import xarray as xr

from leafscape.engine.status import job_status
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.stores import open_store


@pytest.fixture
def job(tmp_path):
    toy.failing_rows.clear()
    return toy.write_job(tmp_path)


@pytest.fixture
def run(job, client):
    def run(**overrides):
        toy.calls.clear()
        toy.run(job, client, **overrides)
        return job.parent / "out"

    return run


def states(out):
    return {part.name: part.state for part in job_status(str(out))}


def test_a_store_opens_with_xarray_and_records_its_origin(run):
    grid = xr.open_zarr(run(seed="5") / "fill/grid.zarr")
    assert np.floor(grid["value"].values[:, 0]).tolist() == [2, 4, 6, 0]
    assert (grid.attrs["seed"], grid.attrs["format_version"]) == (5, 1)
    assert json.loads(grid.attrs["job"])["steps"]["fill"]["scale"] == 2
    assert len(json.loads(grid.attrs["input_checksums"])["rows.csv"]) == 64


def test_only_what_changed_is_done_again(run, job):
    run()
    run()
    assert toy.calls == []
    run(offset="1")
    assert toy.calls == ["total"]
    (job.parent / "rows.csv").write_text("name,value\na,1\n")
    out = run(offset="1")
    assert toy.calls == [0, "total"]
    assert len(list((out / "fill/grid.zarr/value/c").iterdir())) == 1


def test_a_failed_run_keeps_the_old_result_and_resumes_to_the_clean_one(run, job, client):
    out = run()
    before = xr.open_zarr(out / "fill/grid.zarr")["value"].values
    toy.failing_rows.add(3)
    with pytest.raises(OSError, match="no space"):
        run(scale="10")
    finished = set(toy.calls)
    assert states(out)["fill"] == "failed"
    np.testing.assert_array_equal(xr.open_zarr(out / "fill/grid.zarr")["value"], before)
    [staged] = (out / ".leafscape").rglob("grid.zarr")
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(staged)
    toy.failing_rows.clear()
    run(scale="10")
    assert finished and not finished & set(toy.calls)
    toy.run(job, client, job.parent / "clean", scale="10")
    assert (out / "total/total.csv").read_text() == (
        job.parent / "clean/total/total.csv"
    ).read_text()


@pytest.mark.parametrize("moves", range(0, 12, 3))
def test_a_crash_while_publishing_never_shows_a_mixed_store(run, monkeypatch, moves):
    out = run()
    move, left = files.move, [moves]

    def crashing(source, target):
        left[0] -= 1
        if left[0] < 0:
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "move", crashing)
        run(scale="10")
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(out / "fill/grid.zarr")
    run(scale="10")
    assert toy.calls == ["total"]
    assert np.floor(xr.open_zarr(out / "fill/grid.zarr")["value"][2, 0]) == 30


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_lost_chunk_is_found_refused_and_restored(run, harm):
    out = run()
    harm(out / "fill/grid.zarr/value/c/1/0")
    assert states(out)["fill"] == "damaged"
    with pytest.raises(InputError, match="chunks of value are missing"):
        open_store(str(out), "grid")
    run()
    assert set(states(out).values()) == {"done"}


@pytest.mark.parametrize("name", ["report.html", "total/total.csv", "fill/grid.zarr/mine", "fill"])
def test_files_in_the_way_are_refused_before_any_work(run, job, name):
    mine = job.parent / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(InputError, match="not written by this job"):
        run()
    assert mine.read_text() == "mine" and toy.calls == []


def test_notes_and_edits_survive_a_rerun(run):
    out = run()
    for name in ["fill/notes.txt", "fill/grid.zarr/notes.txt", "total/total.csv", "report.html"]:
        (out / name).write_text("mine")
    run(scale="3")
    kept = [path for path in out.rglob("*") if path.is_file() and path.read_bytes() == b"mine"]
    assert len(kept) == 4
    assert set(states(out).values()) == {"done"}


def test_an_input_inside_a_folder_to_be_replaced_is_refused(run):
    out = run()
    with pytest.raises(InputError, match="about to replace"):
        run(table=str(out / "total/total.csv"))


def test_a_moved_output_is_still_whole_and_reused(run, job, client):
    moved = shutil.move(run(), job.parent / "moved")
    toy.calls.clear()
    toy.run(job, client, moved)
    assert toy.calls == []


def test_users_text_stays_text(run):
    out = run()
    assert "<script>alert" not in (out / "report.html").read_text()
    assert "&lt;script&gt;alert" in (out / "report.html").read_text()
    assert ",'=1+1," in (out / "fill/left_out.csv").read_text()
