import json
import subprocess
import sys
from pathlib import Path

import pytest

from leafscape.engine.step import PROCESS_BYTES
from leafscape.registry import Kinds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak resident size")


def test_every_kind_of_step_needs_within_twice_or_half_of_its_estimate(data, tmp_path):
    line = [sys.executable, Path(__file__).with_name("peaks.py"), tmp_path]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    libraries, steps = json.loads(done.stdout)
    assert {kind for kind, _, _ in steps.values()} == set(Kinds())
    ratios = {
        name: (libraries + peak) / (PROCESS_BYTES + estimate)
        for name, (_, estimate, peak) in steps.items()
    }
    assert {name: ratio for name, ratio in ratios.items() if not 0.5 <= ratio <= 2} == {}
