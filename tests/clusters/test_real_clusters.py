"""The same job on real cluster parts, all on loopback, gives the bytes that it gives locally."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import faults
import psutil
import pytest
import wall_time
from three_domains import JOB, command, contents, differences

from leafscape.engine.clusters import batch

DEPLOY = Path(__file__).parents[2] / "deploy"
BIN = Path(sys.executable).parent
ACTIVATED = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def services():
    if not os.environ.get("LEAFSCAPE_TEST_SERVICES"):
        reason = "needs Slurm, S3 and a network of its own; run through .ci/with-services"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    output = tmp_path_factory.mktemp("clean")
    run("--output", output)
    return output


@pytest.fixture
def slurm(services, tmp_path):
    profile = tmp_path / "slurm.yaml"
    profile.write_text(
        f"kind: slurm\ninterface: lo\nmaximum_jobs: 1\nwait: 90s\nshared_folder: {tmp_path}\n"
    )
    return profile


def run(*arguments, status=0, prefix=()):
    line = [*prefix, *command("run", JOB, *arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=400)
    assert done.returncode == status, done.stderr
    return done.stderr


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


def queued(name):
    return subprocess.check_output(["squeue", "--noheader", f"--name={name}"], text=True)


def test_slurm_with_the_client_as_a_job(slurm, clean, tmp_path):
    arguments = [JOB, "--cluster", slurm, "--output", tmp_path / "out"]
    submit = ["sbatch", "--wait", f"--output={tmp_path}/client.log", DEPLOY / "client.sbatch"]
    done = subprocess.run([*submit, *arguments], env=ACTIVATED, timeout=400)
    assert done.returncode == 0, (tmp_path / "client.log").read_text()
    assert differences(tmp_path / "out", clean) == []
    worker_logs = "".join(log.read_text() for log in (tmp_path / "logs").iterdir())
    assert "tls://127.0.0." in worker_logs and "tcp://" not in worker_logs
    assert not list(tmp_path.glob("keys-*"))


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_the_batch_jobs(slurm, tmp_path, interrupt):
    line = command("run", JOB, "--cluster", slurm, "--output", tmp_path / "out")
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as client:
        next(text for text in client.stderr if "started" in text)
        assert queued("leafscape")
        listening = [each for each in psutil.net_connections() if each.status == "LISTEN"]
        client.send_signal(interrupt)
        assert "run the same command to resume" in client.stderr.read()
    assert client.returncode == 1
    wait_for(lambda: not queued("leafscape"), 60)
    assert all(each.laddr.ip.startswith("127.") for each in listening if _is_dask(each.pid))


def _is_dask(pid):
    try:
        return "python" in psutil.Process(pid).exe()
    except psutil.Error:
        return False


def test_a_refused_submission_is_explained(slurm, tmp_path):
    slurm.write_text(slurm.read_text() + "queue: absent\n")
    message = run("--cluster", slurm, "--output", tmp_path / "out", status=1)
    assert "invalid partition" in message.lower() and "Traceback" not in message


def test_a_job_that_dies_as_it_starts_is_explained(slurm, tmp_path):
    slurm.write_text(slurm.read_text() + "prologue: ['echo no module python >&2; exit 3']\n")
    message = run("--cluster", slurm, "--output", tmp_path / "out", status=1)
    assert "FAILED (NonZeroExitCode); its log ends: no module python" in message.splitlines()[-1]


def test_a_run_outlives_three_generations_of_two_core_jobs(services, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "_LEAST_MARGIN", 53)  # so that a worker lives for seconds
    monkeypatch.setattr(batch, "_STAGGERS_IN_MARGIN", 53)
    assert len(wall_time.jobs_that_served(tmp_path, 25)) > 3


def test_s3(services, clean):
    import s3fs

    s3fs.S3FileSystem().mkdir("results")
    log = run("--output", "s3://results/job")
    assert differences("s3://results/job", clean) == []
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    assert secret not in log and secret.encode() not in b"".join(contents("s3://results").values())
    s3fs.S3FileSystem().rm("results/job/maps/maps.zarr/sla_mean/c/0/0")
    status = subprocess.run(command("status", "s3://results/job"), capture_output=True, text=True)
    assert status.returncode == 1 and "sla_mean/c/0/0 is missing" in status.stdout


def test_mpi(services, clean, tmp_path):
    (tmp_path / "mpi.yaml").write_text("kind: mpi\ninterface: lo\n")
    arguments = ["--cluster", tmp_path / "mpi.yaml", "--output", tmp_path / "out"]
    run(*arguments, prefix=[BIN / "mpiexec", "-n", "3"])
    assert differences(tmp_path / "out", clean) == []


def test_gateway(services, clean, tmp_path):
    (tmp_path / "server.py").write_text(f"""
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.DaskGateway.authenticator_class = "dask_gateway_server.auth.SimpleAuthenticator"
c.Proxy.address = "127.0.0.1:8000"
c.LocalBackend.clusters_directory = "{tmp_path}/clusters"
c.ClusterConfig.worker_memory = "2 G"
""")
    profile = tmp_path / "gateway.yaml"
    profile.write_text(
        "kind: gateway\naddress: http://127.0.0.1:8000\nauth: basic\nmaximum_workers: 1"
    )
    line = [BIN / "dask-gateway-server", "-f", tmp_path / "server.py"]
    with subprocess.Popen(line, cwd=tmp_path, env=ACTIVATED) as server:
        try:
            with socket.socket() as probe:
                wait_for(lambda: probe.connect_ex(("127.0.0.1", 8000)) == 0, 60)
            run("--cluster", profile, "--output", tmp_path / "out")
        finally:
            server.terminate()
    assert differences(tmp_path / "out", clean) == []


def test_every_kind_of_fault_ends_as_the_clean_run(clean, tmp_path):
    struck, _ = faults.survive(tmp_path, clean, count=len(faults.KINDS), seed=0)
    assert set(struck) == set(faults.KINDS)
