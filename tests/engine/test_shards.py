import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

from leafscape.engine.dispatch import Dispatcher


def load(number, scale):
    return np.full(3, number * scale)


def total(shard, offset):
    return shard.sum() + offset


@pytest.fixture
def dispatcher(client, tmp_path):
    return Dispatcher(client, 0, str(tmp_path / "work"), str(tmp_path / "kept"))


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
