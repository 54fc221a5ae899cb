"""Compiling the kernels, and caching them where that is possible."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsub_dask
from tests.tables import mixed_frame


@pytest.fixture
def rank(tmp_path):
    """Run a command on a copy of the package in which, as in a read-only install, no cache can be made."""
    package = tmp_path / "dsub_dask"
    shutil.copytree(Path(dsub_dask.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()  # Permissions would not stop root.
    mixed_frame()[["f0", "f2", "label"]].to_parquet(tmp_path / "data.parquet")

    def run(user_cache):
        environment = os.environ | {"XDG_CACHE_HOME": str(user_cache), "NUMBA_CACHE_DIR": ""}
        line = [sys.executable, "-m", "dsub_dask", "rank", "data.parquet", "--label", "label"]
        line += ["--quality", "correlation"]
        done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        assert "f0" in done.stdout
        return done.stderr

    return run


def test_only_the_first_run_compiles_and_it_says_so(rank, tmp_path):
    assert rank(tmp_path / "cache").count("compiling") == 1
    assert "compiling" not in rank(tmp_path / "cache")


def test_it_runs_with_nowhere_to_keep_the_kernels(rank, tmp_path):
    assert "compiling" in rank(tmp_path / "data.parquet" / "cache")
