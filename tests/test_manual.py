"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import shlex
import shutil
from pathlib import Path

import nbformat
import pytest
import typer
from nbclient import NotebookClient
from sklearn.datasets import load_wine

import dsub_dask
from dsub_dask.analysis.demo import run_demo, write_demo_data
from dsub_dask.cli.main import build_app
from tests.commands import command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Each Python block, and each line of a shell block that calls the command."""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield text
        else:
            lines = text.replace("\\\n", "").splitlines()
            yield from (shlex.split(line, comments=True) for line in lines if line.startswith("dsub-dask "))


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_data(folder)
    run_demo(folder, -1, verbose=False)
    (folder / "sets").mkdir()
    load_wine(as_frame=True).frame.iloc[::3, -5:].to_parquet(folder / "sets" / "wine.parquet")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.stem)
def test_examples_run_in_the_demo_folder(page, demo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, tmp_path / "demo"))
    names = {"__name__": "__main__"}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            outcome = command(*example[1:])
            assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("page", [*PAGES, ROOT / "cluster/README.md"], ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name_and_option():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    for name in dsub_dask.__all__:
        assert f"`{name}" in reference
    for name, found in typer.main.get_command(build_app()).commands.items():
        assert f"`dsub-dask {name}" in reference
        for option in found.params:
            assert option.param_type_name != "option" or option.opts[0] in reference


@pytest.mark.parametrize("name", ["local-cluster", "many-features", "batch-scoring"])
def test_notebooks_run_and_draw(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
