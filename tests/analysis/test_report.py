import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from dsub_dask import DsubError, RandomSubspaceClassifier, evaluate
from dsub_dask.analysis import plots
from dsub_dask.analysis.report import write_report
from tests.commands import as_json, refusal

MARKUP = ["<script>document.title='x'</script>", "$\\oops{$", "<img src=x>\x1b[2J", "名前 {{ 7*7 }}"]

# A page round the report, which itself allows no script.
PROBE = """<iframe src="report.html" width="1000" onload="const page = this.contentDocument;
document.body.textContent = ['drawn', [...page.images].filter(image => image.naturalWidth).length,
'of', page.images.length, 'scripts', page.scripts.length,
'overflow', page.documentElement.scrollWidth > 1000, page.body.innerText].join(' ')"></iframe>"""


def in_chromium(folder):
    """What Chromium makes of `report.html` in `folder`."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    (folder / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    page = (folder / "probe.html").as_uri()
    return subprocess.run(
        [chromium, *arguments, page], capture_output=True, check=True, timeout=120
    ).stdout.decode()


def test_a_browser_draws_every_figure_and_shows_markup_as_text(model, frame, tmp_path):
    frame = frame.rename(columns=dict(zip(frame, MARKUP, strict=False)))
    frame["label"] = frame["label"].map(dict(zip("abc", MARKUP, strict=False)))
    model.set_params(alpha="auto", max_features=4).fit(frame, "label")
    write_report(model, tmp_path / "report.html", evaluate(model, frame, "label"))
    assert not re.search(r'(src|href)="(?!data:)', (tmp_path / "report.html").read_text(encoding="utf-8"))
    seen = in_chromium(tmp_path)
    assert "drawn 5 of 5 scripts 0 overflow false" in seen
    for text in (
        "&lt;script&gt;document.title",
        "$\\oops{$",
        "&lt;img src=x&gt;\\x1b[2J",
        MARKUP[3],
        "Search",
    ):
        assert text in seen


def test_the_page_stays_small_with_many_features_and_classes(model, tmp_path):
    X, y = np.random.default_rng(0).integers(0, 3, (120, 100_000), np.int8), np.arange(120) // 2
    model.set_params(n_estimators=50, max_features=400, quality="correlation").fit(X, y)
    write_report(model, tmp_path / "report.html", evaluate(model, X, y))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(page) < 500_000
    assert "The 50 most common of 60 classes" in page


def test_the_plots_show_the_models_numbers(model, frame):
    model.fit(frame, "label")
    bars = plots.plot_quality(model, top=2).axes[0]
    assert [label.get_text() for label in bars.get_yticklabels()] == ["f0", "f1"]
    assert [bar.get_width() for bar in bars.patches] == model.feature_quality_[:2].tolist()
    order = [c for c in np.argsort(-model.feature_quality_, kind="stable") if c in model.subspaces_]
    held = np.array([np.isin(order, subspace) for subspace in model.subspaces_], int)
    assert (plots.plot_feature_use(model).axes[0].images[0].get_array() == held).all()
    assert (plots.plot_overlap(model).axes[0].images[0].get_array() == held @ held.T / 3).all()
    result = evaluate(model, frame, "label")
    shown = plots.plot_confusion(result, top=2).axes[0].images[0].get_array()
    assert (shown == (result.confusion / result.confusion.sum(axis=1, keepdims=True))[:2, :2]).all()
    with pytest.raises(DsubError, match="searched nothing"):
        plots.plot_search(model)
    results = model.set_params(alpha="auto").fit(frame, "label").cv_results_
    ring = plots.plot_search(model).axes[0].lines[-1]
    assert ring.get_xydata().tolist() == [[model.alpha_, results["score"][results["chosen"].index(True)]]]


def test_a_model_of_one_member_without_quality_has_a_report(frame, tmp_path):
    model = RandomSubspaceClassifier("nb", 1, 1).fit(frame, "label")
    write_report(model, tmp_path / "report.html")
    assert plots.plot_quality(model).axes[0].get_xlabel() == "importance"
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == 3


def test_the_commands_write_reports_but_not_over_data(data, tmp_path):
    options = [data, "--label", "label", "--estimator", "nb", "--alpha", 0.5, "--max-features", 3, "-k", 3]
    fingerprint = as_json("fit", *options, "-o", tmp_path / "m", "--report", tmp_path / "fit")["fingerprint"]
    as_json("inspect", tmp_path / "m", "--report", tmp_path / "inspect")
    as_json("evaluate", *options, "--report", tmp_path / "evaluate")
    fit, inspect, tested = ((tmp_path / name).read_bytes() for name in ("fit", "inspect", "evaluate"))
    assert fit == inspect
    assert fingerprint.encode() in tested
    assert b"Confusion matrix" in tested
    assert "is a Parquet file" in refusal("inspect", tmp_path / "m", "--report", data / "0.parquet")
