"""The command line as users meet it: what it prints, and how it exits."""

import subprocess
import sys

import pytest

from leafscape.cli import main
from leafscape.engine.jobfile import load_job
from leafscape.folders import shipped

JOB = "steps:\n  scans: {kind: simulate_spectra, samples: 12, sites: 2, spacing: 50}\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(JOB)


def test_help_loads_no_scientific_library():
    line = [sys.executable, "-X", "importtime", "-m", "leafscape", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "global_maps" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "dask", "pydantic", "fsspec"))


def test_check_run_and_status(tmp_path, capsys):
    assert main(["check", "job.yaml"]) == 0
    assert "memory per task" in capsys.readouterr().out
    assert not (tmp_path / "results").exists()

    assert main(["run", "job.yaml", "--cluster", "threads"]) == 0
    assert capsys.readouterr().out == f"Report: {tmp_path}/results/job/report.html\n"
    assert main(["status", "results/job"]) == 0

    (tmp_path / "results/job/scans/spectra.zarr/reflectance/c/0/0").unlink()
    assert main(["status", "results/job"]) == 1
    assert "reflectance/c/0/0 is missing" in capsys.readouterr().out
    assert main(["run", "job.yaml", "--cluster", "threads"]) == 0
    assert main(["status", "results/job"]) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "global_map"], "global_maps"),
        (["run", "job.yaml", "--set", "sample=3"], "samples"),
        (["run", "job.yaml", "--set", "samples=many"], "steps.scans.samples"),
        (["run", "job.yaml", "--cluster", "slurn"], "slurm"),
        (["run", "calibration", "--set", "table=absent.csv", "--set", "trait=N"], "absent.csv"),
        (["run", "leaf_shapes"], "--set leaves="),
        (["status", "nowhere"], "nowhere"),
        (["fetch", "traits/absent.csv"], "absent.csv"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(tmp_path, capsys, arguments, cause):
    assert main(arguments) == 2
    message = capsys.readouterr().err
    assert message.startswith("error: ") and cause in message and "Traceback" not in message
    assert not (tmp_path / "results").exists()


def test_the_demo_needs_no_data_and_says_that_it_is_simulated(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAFSCAPE_DATA", str(tmp_path / "data"))
    assert main(["demo", "--cluster", "threads"]) == 0
    page = (tmp_path / "results/demo/report.html").read_text()
    assert "Simulated data: these results" in page
    for job in filter(lambda name: name.startswith("demo_"), shipped("jobs")):
        assert f'<h1 class="chapter">{load_job(job).title}</h1>' in page
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("job", shipped("jobs"))
def test_init_writes_the_built_in_job_and_overwrites_nothing(job):
    assert main(["init", job]) == 0
    copy, original = load_job(f"{job}.yaml"), load_job(job)
    assert (copy.parameters, copy.steps) == (original.parameters, original.steps)
    assert main(["init", job]) == 2


def test_a_small_job_with_no_figure_loads_neither_matplotlib_nor_a_cluster(tmp_path):
    bands = ",".join(map(str, range(400, 2400, 50)))
    rows = [f"leaf{n}," + ",".join([f"0.{n}"] * 40) for n in range(1, 5)]
    (tmp_path / "scans.csv").write_text("\n".join([f"sample,{bands}", *rows]))
    line = [sys.executable, "-X", "importtime", "-m", "leafscape", "run", "spectral_library"]
    done = subprocess.run(
        [*line, "--set", "source=scans.csv", "--set", "values=reflectance"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert "zarr" in loaded
    assert not loaded & {"matplotlib", "distributed"}
