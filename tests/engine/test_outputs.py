"""No run loses an earlier result, and no reader takes a stale one."""

import errno
import json
import threading
import zipfile
from dataclasses import replace

import dask
import numpy as np
import pandas as pd
import pytest
import toy
import xarray as xr

import leafscape
from leafscape import InputError, RunError
from leafscape.engine import execution, provenance
from leafscape.engine.jobfile import parse_assignments
from leafscape.engine.status import job_status
from leafscape.engine.step import Estimate, Input, Settings, StepKind
from leafscape.io import access, files, omissions
from leafscape.io.listing import list_files
from leafscape.io.stores import open_store

READER = "steps:\n  total: {kind: total, grid: out}\n"


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    toy.failing_rows.clear()
    toy.calls.clear()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("leafscape.api.Kinds", lambda: toy.KINDS)
    return toy.write_job(tmp_path)


def total(output):
    return pd.read_csv(output / "total/total.csv")["total"][0]


def with_step(monkeypatch, kind, **changes):
    monkeypatch.setitem(toy.KINDS, kind, replace(toy.KINDS[kind], **changes))


def test_a_default_output_is_set_aside_before_other_parameters_replace_it(job, caplog):
    first = total(output := leafscape.run(job))
    leafscape.run(job)
    leafscape.run(job, redo=["total"])
    assert [path.name for path in output.parent.iterdir()] == ["job"]
    toy.calls.clear()
    leafscape.run(job, offset=5)
    [kept] = output.parent.glob("job.*")
    assert (total(kept), total(output)) == pytest.approx((first, first + 5))
    assert toy.calls == ["total"] and str(kept) in caplog.text
    before = leafscape.open(kept)["value"].values
    leafscape.run(job, scale=7)
    np.testing.assert_array_equal(leafscape.open(kept)["value"], before)
    assert len(list(output.parent.iterdir())) == 3


def test_a_named_output_is_replaced(job, tmp_path):
    leafscape.run(job, "named/out")
    leafscape.run(job, "named/out", offset=5)
    assert [path.name for path in (tmp_path / "named").iterdir()] == ["out"]


def test_another_job_is_refused_although_it_shares_a_step(job, tmp_path):
    leafscape.run(job, "out")
    (tmp_path / "other.yaml").write_text("steps:\n  fill: {kind: fill, table: rows.csv}\n")
    with pytest.raises(InputError, match="holds the results of 'job'"):
        leafscape.run("other.yaml", "out")


@pytest.mark.parametrize("part", ["out", "out/fill", "out/fill/grid.zarr", "link"])
def test_an_interrupted_rerun_is_not_read_until_it_is_finished(job, tmp_path, part):
    leafscape.run(job, "out")
    (tmp_path / "link").symlink_to("out/fill")
    toy.failing_rows.add(3)
    with pytest.raises(OSError, match="no space"):
        leafscape.run(job, "out", scale=10)
    (tmp_path / "reader.yaml").write_text(READER)
    readers = [
        lambda: leafscape.run("reader.yaml", "read", grid=part),
        lambda: leafscape.open(part),
        lambda: open_store(part, "grid"),
    ]
    for read in readers:
        with pytest.raises(InputError, match=r"not finished fill.*--set scale=10 --output"):
            read()
    toy.failing_rows.clear()
    assert total(leafscape.run(job, "out", scale=10)) == total(readers[0]())


def test_a_removed_step_is_kept_but_no_longer_read(job, tmp_path):
    job.write_text(toy.JOB + "  more: {kind: fill, table: rows.csv, scale: 9}\n")
    leafscape.run(job, "out")
    job.write_text(toy.JOB)
    leafscape.run(job, "out")
    assert np.floor(leafscape.open("out")["value"][0, 0]) == 2
    [kept] = (tmp_path / "out/removed_steps").iterdir()
    assert np.floor(leafscape.open(kept)["value"][0, 0]) == 9
    assert not (tmp_path / "out/more").exists()


def test_a_folder_that_an_earlier_release_left_behind_is_refused(job, tmp_path):
    leafscape.run(job, "out")
    path = tmp_path / "out/.leafscape/job.json"
    old = {**json.loads(path.read_text()), "current": None}
    path.write_text(json.dumps({**old, "steps": old["steps"][1:]}))
    with pytest.raises(InputError, match="left from an earlier run"):
        leafscape.open("out/fill")


def test_other_code_does_not_reuse_results(job, monkeypatch):
    leafscape.run(job, "out")
    toy.calls.clear()
    for module in (execution, provenance):
        monkeypatch.setattr(module, "code_digest", lambda: "upgraded")
    leafscape.run(job, "out")
    assert len(toy.calls) == 5


def read_in_a_task(url):
    return len(files.read_bytes(url))


def test_a_step_reads_only_what_is_in_its_fingerprint(job, tmp_path, monkeypatch, client):
    (beside := tmp_path / "beside.txt").write_text("a")
    sizes = []
    with_step(
        monkeypatch,
        "total",
        report=lambda folder: [],
        run=lambda _, ctx: sizes.extend(ctx.map(read_in_a_task, [str(beside)])),
    )
    with pytest.raises(RuntimeError, match="not among its declared inputs"):
        leafscape.run(job, "out", client)
    with_step(
        monkeypatch, "total", check=lambda _, planned: planned.will_read(str(beside)) or Estimate()
    )
    for text in ("a", "a", "abc"):
        beside.write_text(text)
        leafscape.run(job, "out")
    assert sizes == [1, 3]


def test_an_input_that_changes_while_it_is_read_publishes_nothing(job, tmp_path, monkeypatch):
    def run(settings, ctx):
        (tmp_path / "rows.csv").write_text("name,value\nnew,1\n")
        toy.run_fill(settings, ctx)

    with_step(monkeypatch, "fill", run=run)
    with pytest.raises(RunError, match=r"rows\.csv changed while"):
        leafscape.run(job, "out")
    assert not (tmp_path / "out/fill").exists()


def test_steps_that_do_not_read_each_other_overlap(job, monkeypatch):
    both = threading.Barrier(2, timeout=60)
    with_step(monkeypatch, "total", run=lambda *given: (both.wait(), toy.run_total(*given)))
    job.write_text(toy.JOB + "  again: {kind: total, grid: '${steps.fill}'}\n")
    leafscape.run(job, "out")
    assert toy.calls.count("total") == 2


def test_a_users_files_in_an_old_output_are_read_and_the_rest_listed(job, tmp_path):
    leafscape.run(job, "scans/june")
    for name in ("scans/a.png", "scans/june/b.png", "scans/june/fill/c.png"):
        (tmp_path / name).write_text("")
    (tmp_path / "scans/gone.png").symlink_to("nowhere.png")
    with omissions.collecting() as noted:
        found = [entry.name for entry in list_files(str(tmp_path / "scans"))]
    assert found == ["a.png", "june/b.png", "june/fill/c.png"]
    assert {files.name_of(source) for source, _ in noted} == {"gone.png", "june"}


@pytest.mark.parametrize("name", ["a,b", "[2026] a", "a::b", "a*"])
def test_any_character_may_be_in_a_path(job, tmp_path, monkeypatch, name):
    class Several(Settings):
        tables: list[Input]

    seen = []
    kind = StepKind(
        "",
        Several,
        lambda s, _: seen.extend(s.tables) or Estimate(),
        lambda *_: None,
        lambda _: [],
        {},
    )
    monkeypatch.setitem(toy.KINDS, "several", kind)
    (tmp_path / name).mkdir()
    (tmp_path / "rows.csv").rename(table := tmp_path / name / "rows.csv")
    job.write_text(toy.JOB + "  several: {kind: several}\n")
    given = parse_assignments([f"table={name}/rows.csv", f"tables={name}/rows.csv,job.yaml"])
    output = leafscape.run(job, f"{name}/out", **given)
    assert seen == [str(table), str(job)]
    assert leafscape.open(output)["value"].values.shape == (4, 3)


def test_a_read_only_output_gets_one_plain_message(job, monkeypatch):
    def refuse(url, content):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(files, "write_bytes", refuse)
    with pytest.raises(InputError, match=r"^cannot write to .*out \(Read-only file system\)"):
        leafscape.run(job, "out")


def test_a_job_takes_a_dataframe_and_a_dataset(job, tmp_path):
    frame = pd.DataFrame({"value": pd.array([1, 4], "Int64")}, pd.Index(["a", "b"], name="name"))
    for _ in range(2):
        grid = leafscape.open(leafscape.run(job, "out", table=frame))
    assert toy.calls.count("total") == 1
    assert grid["name"].values.tolist() == ["a", "b"]
    (tmp_path / "reader.yaml").write_text(READER)
    for part in (grid.isel(row=[1]), grid.isel(row=[0]).compute()):
        found = total(leafscape.run("reader.yaml", "read", grid=part))
        assert found == pytest.approx(float(part["value"].sum()))
    with pytest.raises(InputError, match="no column 'value'"):
        leafscape.run(job, table=frame.rename(columns={"value": "other"}))
    assert not (tmp_path / "results").exists()


def test_stores_say_what_an_archive_asks_for(job):
    output = leafscape.run(job, "out", creator="A lab", license="CC-BY-4.0", id="doi:10/x")
    attrs = xr.open_zarr(output / "fill/grid.zarr").attrs
    assert (attrs["creator_name"], attrs["license"], attrs["id"]) == (
        "A lab",
        "CC-BY-4.0",
        "doi:10/x",
    )
    assert "ACDD-1.3" in attrs["Conventions"] and {"summary", "keywords", "date_created"} <= {
        *attrs
    }


def rows_of(number):
    return pd.DataFrame({"a\nb": [number] * number, "text": "=x"}), number


def test_workers_write_a_table_in_parts(job, monkeypatch, client):
    def run(_, ctx):
        assert ctx.write_parts("total.csv", rows_of, range(3)) == [0, 1, 2]

    with_step(monkeypatch, "total", run=run, report=lambda _: [])
    found = pd.read_csv(leafscape.run(job, "out", client) / "total/total.csv")
    assert found.to_dict("list") == {"a\nb": [1, 2, 2], "text": ["'=x"] * 3}


def test_a_job_that_never_began_removes_only_the_folders_that_it_made(job, tmp_path):
    (tmp_path / "mine").mkdir()
    frame = pd.DataFrame({"name": ["a"], "value": [1]})
    for output in ("mine", "mine/new/out"):
        leafscape.check(job, output, table=frame)
        assert not list((tmp_path / "mine").iterdir())


def test_a_single_step_named_like_a_job_is_not_finished_by_that_job(monkeypatch):
    monkeypatch.setitem(toy.KINDS, "calibration", toy.KINDS["fill"])
    toy.failing_rows.add(0)
    with pytest.raises(OSError, match="no space"):
        leafscape.run_step("calibration", "out", table="rows.csv")
    with pytest.raises(InputError, match="the same command again"):
        leafscape.open("out")


def test_a_job_may_rename_its_last_step(job):
    leafscape.run(job, "out")
    job.write_text(toy.JOB.replace("  total:\n", "  sum:\n"))
    assert (leafscape.run(job, "out") / "sum/total.csv").exists()


def test_an_input_in_a_step_that_the_job_has_lost_is_refused(job, tmp_path):
    leafscape.run(job, "out")
    job.write_text("steps:\n  total: {kind: total, grid: out/fill}\n")
    with pytest.raises(InputError, match="'fill' is about to replace"):
        leafscape.run(job, "out")
    assert (tmp_path / "out/fill/grid.zarr").exists()


def test_an_input_may_be_a_member_of_a_zip(job, tmp_path):
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write("rows.csv", "a/rows.csv")
    output = leafscape.run(job, "out", table=f"zip://a/rows.csv::file://{tmp_path}/all.zip")
    assert total(output) == total(leafscape.run(job, "plain"))


def test_the_read_guard_goes_by_whole_names_however_they_are_spelt():
    with access.reading_only(["/a/b/../data", "s3://bucket/key"]):
        for url in ("/a/data/x", "/a/b/../data/x", "s3://bucket/key/x", "zip://x::/a/data/x.zip"):
            access.require_readable(url)
        for url in ("/a/data2", "/a/data/../x", "/a", "s3://bucket/key2"):
            with pytest.raises(RuntimeError, match="not among"):
                access.require_readable(url)


def test_a_step_may_read_a_long_line_of_ancestors(job, monkeypatch):
    class Several(Settings):
        inputs: list[Input]

    with_step(monkeypatch, "total", settings=Several)
    names = ["fill", "fill", *(f"s{n}" for n in range(60))]
    steps = {"fill": {"kind": "fill", "table": "rows.csv"}}
    for n, name in enumerate(names[2:]):
        steps[name] = {"kind": "total", "inputs": [f"${{steps.{s}}}" for s in names[n : n + 2]]}
    job.write_text(json.dumps({"steps": steps}))
    plan = leafscape.check(job)
    assert str(job.parent / "rows.csv") in plan.readable(plan.steps[-1])
    assert plan.steps[-1].folder not in plan.readable(plan.steps[-2])


def test_a_file_may_take_the_place_of_a_folder(job, monkeypatch):
    def run(settings, ctx):
        ctx.write_store("a.zarr", "a", xr.Dataset({"a": 1 if settings.offset else ("x", [2])}))

    with_step(monkeypatch, "total", run=run, report=lambda _: [])
    leafscape.run(job, "out")
    assert leafscape.open(leafscape.run(job, "out", offset=1) / "total")["a"] == 1


def test_a_run_is_running_while_it_writes_its_report(job, tmp_path, monkeypatch):
    seen = []
    with_step(
        monkeypatch, "total", report=lambda _: seen.extend(job_status(str(tmp_path / "out"))) or []
    )
    leafscape.run(job, "out")
    assert [part.state for part in seen] == ["done", "done", "running"]


def test_a_run_leaves_the_users_dask_scheduler_as_it_was(job, monkeypatch):
    def run(settings, ctx):
        dask.config.set(scheduler="synchronous")
        toy.run_total(settings, ctx)

    with_step(monkeypatch, "total", run=run)
    with dask.config.set(scheduler="threads"):
        leafscape.run(job, "out")
        assert dask.config.get("scheduler") == "threads"


def test_a_store_is_the_same_whether_workers_or_the_client_write_it(job, monkeypatch, client):
    values = np.random.default_rng(0).normal(size=(101, 3))
    about = {"units": "m", "long_name": "height", "comment": "made up"}
    dataset = xr.Dataset(
        {"a": (("x", "y"), values, about), "b": ("x", np.arange(101), about), "c": ((), 1, about)},
        {"y": ["p", "q", "r"], "place": ("x", values[:, 0])},
    )
    run = lambda _, ctx: ctx.write_store("made.zarr", "made", dataset)  # noqa: E731
    with_step(monkeypatch, "total", run=run, report=lambda _: [])
    whole = leafscape.open(leafscape.run(job, "whole", client) / "total")
    monkeypatch.setattr("leafscape.io.stores._LARGE_BYTES", 500)
    monkeypatch.setattr("leafscape.io.stores._PIECE_BYTES", 500)
    cut = leafscape.open(leafscape.run(job, "cut", client) / "total")
    assert (len(whole["a"].chunks[0]), len(cut["a"].chunks[0])) == (1, 6)
    xr.testing.assert_identical(cut.assign_attrs(whole.attrs), whole)
    assert cut["b"].dtype == whole["b"].dtype


def test_a_task_keeps_all_its_shared_values_however_large(job, monkeypatch):
    def run(_, ctx):
        shared = {name: np.full(20_000, ord(name)) for name in "ab"}
        assert ctx.map(first_values, range(6), shared=shared) == [97 + 98 + n for n in range(6)]

    read, plain = [], files.read_bytes
    monkeypatch.setattr(files, "read_bytes", lambda url: read.append(url) or plain(url))
    monkeypatch.setattr("leafscape.engine.tasks._CACHE_BYTES", 1)
    with_step(monkeypatch, "total", run=run, report=lambda _: [])
    leafscape.run(job, "out", "local")
    assert sum("/total/" in url and "/shared/" in url for url in read) == 2


def first_values(number, a, b):
    return int(a[0] + b[0]) + number
