import os

# Before NumPy loads: test processes share the cores.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("SOURCE_DATE_EPOCH", "1800000000")  # stores are compared byte for byte

from pathlib import Path  # noqa: E402

import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

import leafscape  # noqa: E402
from leafscape.engine.clusters.launch import Cluster  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data and reference values."""
    folder = Path(os.environ.get("LEAFSCAPE_DATA", "no data"))
    if not (folder / "ecc_reference").is_dir():
        reason = "needs the real data and reference values in LEAFSCAPE_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder.absolute()


@pytest.fixture(scope="session")
def client():
    with Cluster("threads") as cluster:
        yield cluster.client()


@pytest.fixture(scope="session")
def run_job(client, tmp_path_factory):
    def run(job, /, output=None, **parameters):
        return leafscape.run(job, output or tmp_path_factory.mktemp("job"), client, **parameters)

    return run


@pytest.fixture(scope="session")
def run_step(client, tmp_path_factory):
    def run(kind, /, output=None, **values):
        return leafscape.run_step(kind, output or tmp_path_factory.mktemp("step"), client, **values)

    return run
