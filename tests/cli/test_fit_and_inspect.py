import subprocess
import sys

import pandas as pd
import pytest

from dsub_dask import DeterministicSubspaceClassifier, RandomSubspaceClassifier, load
from dsub_dask.learners import KNN
from tests.commands import as_json, command, refusal
from tests.tables import mixed_frame, write_shards

FIXED = ("--estimator", "tree", "--alpha", "0.5")


@pytest.fixture
def data(tmp_path):
    return write_shards(mixed_frame(), tmp_path / "data", 3)


@pytest.fixture
def fit(data, tmp_path):
    return ("fit", data, "--label", "label", "-o", tmp_path / "model.dsub")


@pytest.mark.parametrize(
    ("options", "model"),
    [
        (
            "--estimator knn --param n_neighbors=3 -k 5 --max-features 0.3 --alpha 1 --quality correlation",
            DeterministicSubspaceClassifier(KNN(3), 5, 0.3, 1, "correlation"),
        ),
        (
            "--learner nb --alpha 0.2 --voting soft --max-samples 100 --class-weight ill=3 --max-features 4",
            DeterministicSubspaceClassifier(
                "nb", 50, 4, 0.2, voting="soft", max_samples=100, class_weight={"ill": 3}
            ),
        ),
        (
            "--method random --bootstrap --bootstrap-features --random-state 4 --class-weight balanced",
            RandomSubspaceClassifier(
                bootstrap=True, bootstrap_features=True, random_state=4, class_weight="balanced"
            ),
        ),
    ],
)
def test_options_mean_what_the_parameters_do(fit, data, options, model):
    summary = as_json(*fit, *options.split())
    assert summary["fingerprint"] == model.fit(data, "label").fingerprint_
    assert load(fit[-1]).get_params() == model.get_params()
    assert as_json("inspect", fit[-1]) == summary


def test_a_local_cluster_and_a_scheduler_write_the_same_file(fit, cluster):
    contents = set()
    for where in ([], ["--workers", 2], ["--scheduler", cluster.scheduler_address]):
        as_json(*fit, *FIXED, *where)
        contents.add(fit[-1].read_bytes())
    assert len(contents) == 1


def test_progress_goes_to_stderr_and_quiet_prints_nothing(fit):
    outcome = command(*fit, *FIXED)
    assert "Training members" in outcome.err
    assert "fingerprint" in outcome.out
    assert command(*fit, *FIXED, "--quiet") == (0, "", "")


def test_names_stay_text_and_columns_left_out_are_reported(tmp_path):
    frame = mixed_frame()[["f0", "label"]].rename(columns={"f0": "[red]:smile:\x1b[2J"}).assign(id=range(240))
    frame.to_parquet(tmp_path / "odd.parquet")
    outcome = command("fit", tmp_path / "odd.parquet", "--label", "label", "-o", tmp_path / "m", *FIXED)
    assert "[red]:smile:\\x1b[2J" in outcome.out
    assert "'id' was left out" in outcome.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--alpha 2", "alpha must be"),
        ("--estimator tre", "did you mean 'tree'"),
        ("--max-features 99 --alpha 0.5 --estimator nb", "only 16 feature"),
        ("--n-estimators many", "--n-estimators"),
        ("--estimator tree --param depth=3", "did you mean 'max_depth'"),
        ("--method random --alpha 0.5", "does not apply"),
        ("--class-weight ill=much", "class_weight"),
        ("--label Label", "did you mean 'label'"),
        ("--exclude nothing", "no column 'nothing'"),
        ("--workers 1 --scheduler tcp://127.0.0.1:1", "not both"),
    ],
)
def test_bad_options_get_one_line_and_leave_the_old_model(fit, options, message):
    fit[-1].write_bytes(b"old")
    assert message in refusal(*fit, *options.split())
    assert fit[-1].read_bytes() == b"old"


def test_missing_files_and_unsafe_destinations_get_one_line(data, tmp_path):
    shard = data / "part.0.parquet"
    assert "nowhere" in refusal("fit", tmp_path / "nowhere", "--label", "label", "-o", tmp_path / "m")
    assert "is a Parquet file" in refusal("fit", data, "--label", "label", "-o", shard)
    assert "is a folder" in refusal("fit", data, "--label", "label", "-o", data)
    assert "not a dsub-dask model" in refusal("inspect", shard)


def test_help_loads_no_heavy_library():
    script = "import sys; from dsub_dask.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pyarrow", "dask", "sklearn"} & set(loaded)


def test_every_wide_set_fits_and_scores(real_data, tmp_path):
    paths = sorted((real_data / "wide").glob("*.parquet"))
    assert len(paths) == 14
    for path in paths:
        as_json("fit", path, "--label", "target", "-o", tmp_path / "model.dsub", *FIXED)
        as_json("predict", tmp_path / "model.dsub", path, "-o", tmp_path / path.stem, "--keep", "target")
        scored = pd.read_parquet(tmp_path / path.stem)
        assert (scored.prediction == scored.target).mean() > 0.9, path.stem
