import itertools
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import botocore.exceptions
import dask
import psutil
import pytest
import threadpoolctl
import toy
from distributed import Client, LocalCluster

from leafscape.engine import lock
from leafscape.engine.clusters import preflight
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.clusters.workers import WorkerSetup
from leafscape.engine.execution import run_plan
from leafscape.engine.step import Estimate
from leafscape.errors import InputError, RunError
from leafscape.io import public


@pytest.fixture
def job(tmp_path):
    toy.failing_rows.clear()
    return toy.write_job(tmp_path)


def leave_lock(out, **changes):
    with lock.Lock(str(out)):
        [path] = (out / ".leafscape/locks").iterdir()
        details = json.loads(path.read_text())
    path.write_text(json.dumps(details | changes))


def test_a_second_run_is_refused(job, client):
    with lock.Lock(str(job.parent / "out")), pytest.raises(InputError, match="in use"):
        toy.run(job, client)


@pytest.mark.parametrize("made", [*itertools.permutations(range(3)), (0, 0, 0)])
def test_of_runs_that_start_together_one_goes_on(tmp_path, monkeypatch, made):
    """All have written their locks before any looks, and they find them in every order."""
    contenders = [lock.Lock(str(tmp_path)) for _ in made]
    for place, contender in enumerate(contenders):
        contender._url = str(tmp_path / f".leafscape/locks/{place}.json")
        contender._details["made"] = made[place]
        contender._renew()
    monkeypatch.setattr(lock, "_RACE_SECONDS", 30)
    outcomes = []

    def contend(contender):
        try:
            with contender:
                outcomes.append("ran")
                while len(outcomes) < len(made):
                    time.sleep(0.05)
        except InputError:
            outcomes.append("refused")

    threads = [threading.Thread(target=contend, args=[each]) for each in contenders]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(outcomes) == ["ran", "refused", "refused"]


def test_a_run_that_goes_on_is_not_displaced_by_one_with_a_slow_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_RACE_SECONDS", 0.2)
    with lock.Lock(str(tmp_path)) as held:
        (late := lock.Lock(str(tmp_path)))._details["made"] -= 60
        with pytest.raises(InputError, match="in use"), late:
            pass
        held.confirm()


@pytest.mark.parametrize("changes", [{"process_started": 0}, {"machine": "another node"}])
def test_a_dead_run_does_not_block(job, client, monkeypatch, changes):
    monkeypatch.setattr(lock, "LAPSE_SECONDS", 0.5)
    leave_lock(job.parent / "out", **changes)
    toy.run(job, client)
    assert (job.parent / "out/report.html").exists()


def test_a_run_on_another_machine_is_known_by_its_renewals(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.1)
    with lock.Lock(str(tmp_path)):
        monkeypatch.setattr(lock, "_machine", lambda: "another node")
        assert lock.is_locked(str(tmp_path))


@pytest.mark.parametrize(
    ("part", "name", "value", "message"),
    [
        ("host", "python", "2.7.1.final.0", "has Python 2.7"),
        ("packages", "leafscape", None, "no leaf"),
    ],
)
def test_other_software_is_found_with_no_pickle_sent(
    job, client, monkeypatch, part, name, value, message
):
    versions = client.get_versions(packages=["leafscape"])
    next(iter(versions["workers"].values()))[part][name] = value
    monkeypatch.setattr(client, "get_versions", lambda packages: versions)
    monkeypatch.setattr(client, "run", lambda *_, **__: pytest.fail("sent a pickle"))
    with pytest.raises(RunError, match=message):
        toy.run(job, client)


def test_a_lock_is_renewed_after_an_error_of_a_stores_library(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.01)
    tries, again = [], threading.Event()

    def renew():
        tries.append(1)
        if len(tries) == 1:
            raise botocore.exceptions.EndpointConnectionError(endpoint_url="x")
        again.set()

    with lock.Lock(str(tmp_path)) as held:
        held._renew = renew
        assert again.wait(30)


def test_a_small_plan_starts_no_cluster_and_a_long_one_does(job, monkeypatch):
    with Cluster("local") as cluster:
        run_plan(toy.plan(job), cluster)
        assert cluster.client_if_worthwhile(2) is None
        monkeypatch.setattr(cluster, "client", lambda: "started")
        assert cluster.client_if_worthwhile(10**7) == "started"


def test_a_task_that_outlasts_every_job_ends_the_wait(client):
    assert Cluster("slurm")._diagnosis(client, 0, 3600) is None
    assert "raise `walltime`" in Cluster("slurm")._diagnosis(client, 0, 4 * 3600)


def test_a_user_with_no_home_gets_a_data_folder(tmp_path, monkeypatch):
    (tmp_path / "home").write_text("a file, which blocks root too")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/.cache"))
    monkeypatch.delenv("LEAFSCAPE_DATA", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert public.data_folder() == tmp_path / f"leafscape-{os.getuid()}/data"


def test_workers_that_cannot_read_an_input_are_named(job, client):
    plan = toy.plan(job)
    (job.parent / "rows.csv").unlink()
    with (
        Cluster(client) as cluster,
        pytest.raises(RunError, match=r"worker at .* cannot read .*rows"),
    ):
        preflight.prepare_workers(cluster, plan, [])


def test_a_task_too_large_for_a_worker_is_refused_before_any_starts(job, tmp_path):
    plan = toy.plan(job)
    greedy = replace(plan.steps[0], estimate=Estimate(task_memory=3e9, lower="scale"))
    with Cluster("slurm") as cluster, pytest.raises(InputError, match=r"lower fill\.scale"):
        run_plan(replace(plan, steps=(greedy,)), cluster)


def test_a_cluster_without_workers_ends_in_a_message(job, tmp_path):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        profile = tmp_path / "empty.yaml"
        profile.write_text(f"kind: scheduler\naddress: {empty.scheduler_address}\nwait: 1s\n")
        with pytest.raises(RunError, match="no worker for 1 s"):
            toy.run(job, profile)


def test_losing_every_worker_ends_the_wait(tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **options) as shrinking:
        profile = tmp_path / "shrinking.yaml"
        profile.write_text(f"kind: scheduler\naddress: {shrinking.scheduler_address}\nwait: 1s\n")
        with Cluster(profile) as cluster, Client(shrinking, set_as_default=False) as other:
            client = cluster.client()
            other.retire_workers(list(other.nthreads()))
            with pytest.raises(Exception, match="cancelled"):
                client.submit(abs, -1).result(timeout=60)
            assert "no worker" in cluster.trouble


def test_a_local_cluster_is_on_loopback_with_one_thread_a_worker(job, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    before = {each.laddr for each in psutil.Process().net_connections()}
    with Cluster("local") as cluster:
        client = cluster.client()
        pools = client.run(threadpoolctl.threadpool_info).values()
        processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
        sockets = [each for process in processes for each in process.net_connections()]
    assert {pool["num_threads"] for worker in pools for pool in worker} == {1}
    listening = {each.laddr for each in sockets if each.status == "LISTEN"} - before
    assert {address.ip for address in listening} == {"127.0.0.1"}


def test_the_profiler_is_stopped_on_workers_that_came_with_it():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": True}),
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        profiler = cluster.workers[0].periodic_callbacks["profile"]
        assert profiler.is_running()
        client.register_plugin(WorkerSetup(own_cluster=True))
        assert not profiler.is_running()


def test_kernels_are_cached_when_neither_the_package_nor_home_can_be_written(tmp_path):
    # Files in place of the two cache folders block root too.
    for blocked in ("__pycache__", "home"):
        (tmp_path / blocked).write_text("")
    (tmp_path / "tmp").mkdir()
    (tmp_path / "loop.py").write_text(
        "from leafscape.stats.compiled import kernel\n@kernel\ndef one():\n    return 1\none()\n"
    )
    environment = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    subprocess.run([sys.executable, "loop.py"], cwd=tmp_path, env=environment, check=True)
    assert list((tmp_path / "tmp").rglob("*.nbc"))


def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path):
    (package := tmp_path / "made").mkdir()
    start = "from leafscape.stats.compiled import kernel\n"
    (package / "outer.py").write_text(
        start + "from made.inner import one\n@kernel\ndef two():\n    return 2 * one()\n"
    )
    line = [sys.executable, "-B", "-c", "from made.outer import two; print(two())"]
    for value in (1, 21):
        (package / "inner.py").write_text(start + f"@kernel\ndef one():\n    return {value}\n")
        assert int(subprocess.check_output(line, cwd=tmp_path)) == 2 * value
