"""Each analysis gives on a cluster what it gives on threads. The client starts after the local run."""

import dask.dataframe as dd

from dsub_dask import evaluate, study, tune


def test_evaluate_on_files_and_on_a_dask_frame(model, frame, data, request):
    model.fit(frame[:90], "label")
    expected = [evaluate(model, frame, "label", cv=cv).to_dict() for cv in (None, 2)]
    request.getfixturevalue("client")
    for X in (data, dd.from_pandas(frame, npartitions=3)):
        assert [evaluate(model, X, "label", cv=cv).to_dict() for cv in (None, 2)] == expected


def test_tune_with_more_tasks_than_slots(model, frame, data, request):
    grid = {"alpha": [0.0, 0.8]}
    local = tune(model, data, "label", grid, cv=2)
    client = request.getfixturevalue("client")
    result = tune(model, data, "label", grid, cv=2)
    assert result.results.equals(local.results)
    assert result.best_model.fingerprint_ == local.best_model.fingerprint_
    prefixes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any("onrows" in prefix for prefix in prefixes)
    lazy = tune(model, dd.from_pandas(frame, npartitions=2), "label", grid, cv=2, refit=False)
    assert lazy.results.equals(local.results)


def test_study(data, tmp_path, request, monkeypatch):
    monkeypatch.setattr("dsub_dask.analysis.experiment.write_study", lambda *_: None)
    grid = {"learners": ["nb"], "measures": ["mutual_info"], "n_estimators": [3], "alphas": [0.2]}
    local = study(data, tmp_path / "local", **grid).accuracy
    request.getfixturevalue("client")
    assert study(data, tmp_path / "cluster", **grid).accuracy.equals(local)
