import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """The folder with `paper/`, `wide/` and `parquet-testing/`."""
    if "DSUB_TEST_DATA" not in os.environ:
        pytest.skip("DSUB_TEST_DATA is not set")
    return Path(os.environ["DSUB_TEST_DATA"]).resolve()


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on loopback. No client is active until a test asks for `client`."""
    from tests.clusters import loopback_cluster

    with loopback_cluster(2) as running:
        yield running


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as connected:
        yield connected
