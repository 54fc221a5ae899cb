import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

from dsub_dask import DeterministicSubspaceClassifier, RandomSubspaceClassifier, study
from dsub_dask.analysis.experiment import PAPER_LEARNERS
from dsub_dask.analysis.findings import Study
from dsub_dask.analysis.significance import combined_f_test, friedman
from dsub_dask.methods.folds import dealt_folds
from dsub_dask.pipeline import study as tasks
from tests.commands import as_json, refusal

GRID = {"learners": ["nb"], "measures": ["mutual_info"], "n_estimators": [3], "alphas": [0.2]}


@pytest.fixture
def sets(frame, tmp_path):
    (tmp_path / "sets").mkdir()
    frame.to_parquet(tmp_path / "sets/one.parquet")
    return tmp_path / "sets"


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("dsub_dask.analysis.experiment.write_study", lambda *_: None)


@pytest.mark.parametrize("learner", PAPER_LEARNERS)
def test_each_accuracy_is_that_of_the_public_classifier(learner, frame, sets, tmp_path, no_figures):
    grid = {"measures": ["accuracy", "correlation"], "n_estimators": [2, 5], "alphas": [0.3, 1]}
    table = study(sets, tmp_path / "out", learners=[learner], **grid).accuracy
    X, y = frame.drop(columns="label").to_numpy(), pd.factorize(frame["label"], sort=True)[0]
    tested = dealt_folds(y, 2, repeat=1) == 1
    rows = table[table["fold"] == 3]
    assert len(rows) == (12 if learner == "tree" else 10)
    for row in rows.itertuples():
        model = {
            "ds": DeterministicSubspaceClassifier(learner, row.k, 0.5, row.alpha, row.quality),
            "random": RandomSubspaceClassifier(learner, row.k, 0.5, random_state=3),
            "forest": RandomForestClassifier(row.k, random_state=3),
        }[row.method]
        assert row.accuracy == pytest.approx(
            100 * model.fit(X[~tested], y[~tested]).score(X[tested], y[tested])
        )


def test_a_later_run_computes_only_what_is_new(frame, sets, tmp_path, monkeypatch, no_figures):
    computed, test_cells = [], tasks._test_cells

    def recording(sample, order):
        computed.extend(order.unit.cells)
        return test_cells(sample, order)

    def run(**changes):
        computed.clear()
        return study(sets, tmp_path / "out", **GRID | changes).accuracy

    monkeypatch.setattr(tasks, "_test_cells", recording)
    first = run()
    assert len(computed) == 20
    assert run().equals(first)
    assert not computed
    run(alphas=[0.2, 0.9])
    assert [cell.alpha for cell in computed] == [0.9] * 10
    next((tmp_path / "out/units").iterdir()).write_text("[[")
    assert run().equals(first)
    assert len(computed) == 2
    run(max_features=2)
    assert len(computed) == 20
    frame.assign(f0=frame["f7"]).to_parquet(sets / "one.parquet")
    assert not run().equals(first)
    assert len(computed) == 20


def test_the_command_writes_tables_and_figures(frame, sets, tmp_path):
    holed = frame[:60].assign(f2=frame["f2"].mask(frame.index < 9), f3=["u", "v"] * 30, f4=1.0)
    (sets / "$two^$").mkdir()
    holed.to_parquet(sets / "$two^$/part.parquet")
    options = ["--learners", "tree,nb", "--measures", "mutual_info", "-k", "2,3", "--alphas", "0,1"]
    summary = as_json("study", sets, "-o", tmp_path / "out", *options, "--max-rows", 100)
    assert summary["datasets"] == [
        {"dataset": "$two^$", "rows": 51, "features": 7, "classes": 3},
        {"dataset": "one", "rows": 100, "features": 8, "classes": 3},
    ]
    assert [row["learner"] for row in summary["findings"]] == ["tree", "nb"]
    assert len(pd.read_csv(tmp_path / "out/tests.csv")) == 2 * 2 * 2 * 2
    assert len(list((tmp_path / "out").glob("*.png"))) == 3
    assert "| tree | mutual_info |" in (tmp_path / "out/summary.md").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--learners", "tre"], "did you mean 'tree'"),
        (["--alphas", "0,2"], "alpha must be a number from 0 to 1"),
        (["-k", "few"], "n_estimators must be a whole number"),
        (["--label", "Label"], "did you mean 'label'"),
    ],
)
def test_bad_settings_are_refused_before_any_output(options, words, sets, tmp_path):
    assert words in refusal("study", sets, "-o", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


def test_the_f_test_follows_its_definition():
    differences = np.random.default_rng(0).normal(1, 1, (5, 2))
    variances = [(a - (a + b) / 2) ** 2 + (b - (a + b) / 2) ** 2 for a, b in differences]
    expected = (differences**2).sum() / (2 * sum(variances))
    statistic, p_value = combined_f_test(np.array([differences, np.zeros((5, 2)), np.ones((5, 2))]))
    assert statistic == pytest.approx([expected, 0, np.inf])
    assert p_value == pytest.approx([stats.f.sf(expected, 10, 5), 1, 0])


def test_friedman_ranks_put_the_best_first_and_share_ties():
    ranks, p_value = friedman(np.array([[9.0, 8, 7], [9, 7, 7]]))
    assert ranks.tolist() == [1, 2.25, 2.75]
    assert 0 < p_value < 1
    assert np.isnan(friedman(np.ones((4, 3)))[1])


def test_findings_report_a_planted_win_and_loss():
    cells = [("random", None, None, 80), ("forest", None, None, 82), ("ds", "accuracy", 0.0, 85)]
    cells += [("ds", "accuracy", 0.5, 80), ("ds", "accuracy", 1.0, 70)]
    rows = [
        (name, "tree", fold, method, 5, quality, alpha, level + (method == "ds") * (-1) ** fold / 10)
        for name in "xyz"
        for fold in range(10)
        for method, quality, alpha, level in cells
    ]
    columns = ["dataset", "learner", "fold", "method", "k", "quality", "alpha", "accuracy"]
    result = Study(pd.DataFrame(rows, columns=columns), pd.DataFrame(), {})
    assert result.findings.iloc[0, 2:].tolist() == pytest.approx([80, 5, "3/0/0", -10, "0/0/3", 0, 5])
    assert result.forest.iloc[0, 1:7].tolist() == pytest.approx([0, 85, 1, 82, 2, "3/0/0"])
    assert result.by_alpha[["ties", "rank"]].to_numpy().tolist() == [[0, 1], [3, 3.5], [0, 5]]
