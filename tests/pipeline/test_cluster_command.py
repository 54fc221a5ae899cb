import os
import signal
import socket
import subprocess
import sys
import time

import dask
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest

from dsub_dask import DsubError
from dsub_dask.cli.running import RunOptions
from dsub_dask.pipeline.executor import open_executor
from tests.commands import refusal


def fit_arguments(folder, spoiled=False, n_members=3):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((3000, 40))).add_prefix("f").assign(y=rng.integers(2, size=3000))
    frame.assign(f3=np.inf if spoiled else frame.f3).to_parquet(folder / "data.parquet")
    options = f"--label y --estimator tree --alpha 0.5 --max-features 20 -k {n_members} --quiet".split()
    return ["fit", str(folder / "data.parquet"), "-o", str(folder / "model.dsub"), *options]


def launch(arguments):
    command = [sys.executable, "-m", "dsub_dask", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_or_partial_file(tmp_path, number):
    kept = tmp_path / "kept"
    process = launch([*fit_arguments(tmp_path, n_members=2000), "--workers", "1", "--checkpoint", str(kept)])
    while not any(kept.glob("members-*/*.zip")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.communicate(timeout=60)[1].strip() == ""
    assert process.returncode == 128 + number
    assert listening == {"127.0.0.1"}
    assert [p for p in psutil.wait_procs(family[1:], 5)[1] if p.status() != psutil.STATUS_ZOMBIE] == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.parquet", "kept"]
    assert {path.suffix for path in kept.glob("*/*")} == {".zip"}


def test_an_error_in_a_task_is_one_line(tmp_path):
    process = launch([*fit_arguments(tmp_path, spoiled=True), "--workers", "1"])
    (line,) = process.communicate(timeout=120)[1].splitlines()
    assert line.startswith("error: column 'f3'")
    assert process.returncode == 1


def test_a_task_that_keeps_killing_workers_is_one_error(capfd):
    options = RunOptions(workers=1, memory_limit="900MB", threads_per_worker=2)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        options.connected(),
        open_executor() as executor,
    ):
        assert (executor.memory, executor.threads) == (900_000_000, 2)
        with pytest.raises(DsubError, match="died in one task"):
            executor.run(None, os._exit, [(1,)])
    assert capfd.readouterr().err == ""


def test_an_unreachable_scheduler_is_one_line(tmp_path):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        line = refusal(*fit_arguments(tmp_path), "--scheduler", address)
    assert f"cannot reach the scheduler at {address}" in line


def test_tls_options_reach_the_scheduler(tmp_path):
    security = distributed.Security.temporary()
    (certificate := tmp_path / "certificate.pem").write_text(security.tls_ca_file)
    (key := tmp_path / "key.pem").write_text(security.tls_client_key)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "security": security}
    with distributed.LocalCluster(n_workers=0, protocol="tls://", **options) as cluster:
        address = cluster.scheduler_address
        files = {"tls_ca_file": str(certificate), "tls_cert": str(certificate), "tls_key": str(key)}
        with RunOptions(scheduler=address.removeprefix("tls://"), **files).connected():
            assert distributed.default_client().scheduler.address == address
        assert "cannot reach the scheduler" in refusal(*fit_arguments(tmp_path), "--scheduler", address)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--workers 1 --scheduler x", "not both"),
        ("--memory-limit 1GB", "only with --workers"),
        ("--workers 1 --memory-limit lots", "a size such as 4GB"),
        ("--workers 1 --memory-limit 200MB", "libraries alone"),
        ("--tls-cert a.pem", "TLS needs"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, options, message):
    assert message in refusal(*fit_arguments(tmp_path), *options.split())
