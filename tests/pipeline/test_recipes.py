"""The recipes in cluster/, run for real. They need root, so DSUB_TEST_RECIPES=1 asks for them."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.commands import as_json

RECIPES = Path(__file__).parents[2] / "cluster"
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

pytestmark = pytest.mark.skipif("DSUB_TEST_RECIPES" not in os.environ, reason="DSUB_TEST_RECIPES is not set")


def output_of(*command, **options):
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=180, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def fit(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    frame = pd.DataFrame(rng.normal(size=(1000, 200)) + y[:, None] * rng.random(200)).add_prefix("f")
    frame.assign(y=y).to_parquet(data := tmp_path / "data.parquet")
    options = ["--label", "y", "--estimator", "tree", "--alpha", "0.5", "-k", "10"]
    return ["fit", data, "-o", tmp_path / "model.dsub", *options]


@pytest.fixture
def hosts():
    """Three network namespaces, 10.0.0.1 to 10.0.0.3, joined only to each other."""
    names = [f"dsub-{os.getpid()}-{index}" for index in range(3)]

    def ip(host, arguments):
        output_of("ip", "-n", host, *arguments.split())

    with contextlib.ExitStack() as stack:
        for index, name in enumerate(names):
            output_of("ip", "netns", "add", name)
            stack.callback(output_of, "ip", "netns", "delete", name)
            if index == 0:
                ip(name, "link add wire type bridge")
            else:
                ip(names[0], f"link add port{index} up master wire type veth peer name wire netns {name}")
            ip(name, f"address add 10.0.0.{index + 1}/24 dev wire")
            ip(name, "link set wire up")
            ip(name, "link set lo up")
        yield [("ip", "netns", "exec", name) for name in names]


def test_plain_hosts_over_tls(hosts, fit, tmp_path):
    keys, start = tmp_path / "keys", RECIPES / "hosts" / "start.sh"
    output_of(RECIPES / "hosts" / "certificates.sh", keys)
    commands = [(*hosts[0], start, "scheduler", keys, "10.0.0.1")]
    commands += [(*hosts[i], start, "worker", keys, f"10.0.0.{i + 1}", "10.0.0.1") for i in (1, 2)]
    tls = [
        "--tls-ca-file",
        keys / "ca.pem",
        "--tls-cert",
        keys / "client.pem",
        "--tls-key",
        keys / "client.key",
    ]
    with contextlib.ExitStack() as stack:
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        printed = output_of(
            *hosts[1], "dsub-dask", *fit, "--scheduler", "tls://10.0.0.1:8786", *tls, "--json"
        )
    assert json.loads(printed)["fingerprint"] == as_json(*fit)["fingerprint"]


@pytest.mark.skipif(not shutil.which("slurmd"), reason="Slurm is not installed")
def test_slurm_jobs(fit, tmp_path):
    recipe = [
        sys.executable,
        RECIPES / "slurm" / "fit.py",
        "--interface",
        "lo",
        "--jobs",
        "2",
        "--memory",
        "2GB",
    ]
    printed = output_of(RECIPES / "slurm" / "single-node.sh", *recipe, "--", *fit, "--json", cwd=tmp_path)
    assert json.loads(printed)["fingerprint"] == as_json(*fit)["fingerprint"]
    assert any("Registered to" in log.read_text() for log in tmp_path.glob("slurm-*.out"))
