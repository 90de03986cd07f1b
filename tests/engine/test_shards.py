import operator
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.dispatch import Dispatcher
from leafscape.engine.runner import ClientRunner, Runner, ThreadRunner
from leafscape.engine.tasks import load_checkpoint
from leafscape.io.packing import unpack


def load(number, scale):
    return np.full(3, number * scale)


def total(shard, offset):
    return shard.sum() + offset


@pytest.fixture(params=["on workers", "here"])
def dispatcher(request, client, tmp_path):
    with Cluster("local" if request.param == "here" else client) as cluster:
        yield Dispatcher(cluster, 0, str(tmp_path / "work"), str(tmp_path / "kept"))


@pytest.mark.parametrize("count", [1, 5, 19])
def test_results_come_in_the_order_of_the_shards(dispatcher, count):
    shards = dispatcher.shards(load, range(count), {"scale": 2})
    for offset in (0, 1):
        assert shards.apply(total, offset) == [6 * number + offset for number in range(count)]


def test_a_failure_stops_the_fits_beside_it(dispatcher):
    stopped = []

    def fit(number):
        if number == 0:
            raise OSError("the store is away")
        shards, deadline = dispatcher.shards(load, [1], {"scale": 1}), time.monotonic() + 30
        with pytest.raises(CancelledError):
            while time.monotonic() < deadline:
                shards.apply(total, 0)
        stopped.append(number)

    with pytest.raises(OSError, match="away"):
        dispatcher.together(lambda number: time.sleep(0.2) or fit(number), [0, 1, 2])
    assert sorted(stopped) == [1, 2]


def test_a_failure_is_not_hidden_by_the_work_that_it_stopped(dispatcher):
    def work(number):
        if number == 1:
            dispatcher.together(int, ["x"])
        for _ in range(3_000):
            dispatcher.map(abs, [time.monotonic()])

    with pytest.raises(ValueError, match="invalid literal"):
        dispatcher.together(work, [0, 1])


def test_work_side_by_side_lists_what_it_left_out_in_a_fixed_order(dispatcher):
    def work(name):
        if len(name) == 1:
            dispatcher.together(work, [f"{name}1", f"{name}2"])
        time.sleep(0.1 * (name == "a1"))
        dispatcher.leave_out("source", name, "reason")

    dispatcher.together(work, "ab")
    assert dispatcher.left_out()["item"].tolist() == ["a1", "a2", "a", "b1", "b2", "b"]


def test_stopping_reaches_the_work_of_dasks_own_collections(client):
    with Cluster(client.scheduler.address) as cluster:
        never = cluster.client().submit(abs, 1, resources={"absent": 1})
        cluster.stop_work()
        with pytest.raises(CancelledError):
            never.result(timeout=30)


def test_shards_move_to_the_workers_once_they_start(client, tmp_path, monkeypatch):
    with Cluster("local") as cluster:
        shards = Dispatcher(cluster, 0, str(tmp_path), str(tmp_path)).shards(
            load, [1, 2], {"scale": 1}
        )
        here = shards.apply(total, 0)
        monkeypatch.setattr(cluster, "client_if_worthwhile", lambda ahead: client)
        assert shards.apply(total, 0) == here == [3, 6]


def test_every_runner_gives_the_same(client):
    for runner in (Runner(), ThreadRunner(), ClientRunner(client)):
        assert runner.map(len, [(len, "ab"), [1]]) == [2, 1]  # a tuple is no task
        assert runner.shards(load, range(3), {"scale": 2}).apply(total, 1) == [1, 7, 13]


made, making = [], threading.Lock()


def letter(number, failing_call):
    with making:
        made.append(number)
        if len(made) == failing_call:
            raise OSError("the store is away")
    return chr(ord("a") + number)


def saved_letters(work):
    saved = [path for path in work.glob("tasks/graphs/*") if path.suffix != ".partial"]
    return sum(len(unpack(load_checkpoint(str(path)))) == 1 for path in saved)


def test_a_reduction_keeps_its_order_and_its_finished_tasks(dispatcher, client, tmp_path):
    made.clear()
    arguments = (letter, range(11), operator.add, "", "", {"failing_call": 11})
    with pytest.raises(OSError, match="away"):
        dispatcher.reduce(*arguments)
    deadline = time.monotonic() + 30
    while saved_letters(tmp_path / "work") < 10:  # for tasks that had begun
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert dispatcher.reduce(*arguments) == "abcdefghijk"
    assert sorted(made) == sorted([*range(11), made[10]])
    for runner in (Runner(), ThreadRunner(), ClientRunner(client)):
        assert runner.reduce(*arguments) == "abcdefghijk"


def test_keys_must_match_the_items(dispatcher):
    with pytest.raises(ValueError, match="1 keys for 2 items"):
        dispatcher.map(abs, [1, 2], keys=["a"])


def is_long(_, values):
    return len(values) > 1000


@pytest.mark.parametrize(("tasks", "written"), [(2, 0), (40, 1)])
def test_a_value_for_many_tasks_travels_once(dispatcher, tmp_path, tasks, written):
    assert all(dispatcher.map(is_long, range(tasks), shared={"values": np.zeros(10_000)}))
    assert len(list(tmp_path.glob("work/shared/*"))) == written
