import os

import pyarrow.parquet as pq
import pytest

from dsub_dask import DsubError, load
from dsub_dask.analysis.report import write_report
from tests.commands import command, refusal
from tests.data.tables import fit, mixed_table, write

TABLE = mixed_table()
FIT = "--label", "y", "--estimator", "nb", "--alpha", 0.5, "-k", 3


@pytest.fixture(scope="module")
def model():
    return fit(TABLE)


@pytest.mark.parametrize("name", ["data.csv", "sheet.xlsx", "data", "data.dsub", "data.html"])
def test_a_model_or_report_never_replaces_other_data(model, name, tmp_path):
    path = tmp_path / name
    if name.endswith((".csv", ".xlsx")):
        path.write_bytes(b"PK\x03\x04" + b"a,b\n" * 30)
    else:
        pq.write_table(TABLE, path)
    before = path.read_bytes()
    for target in (path, path.as_uri()):
        with pytest.raises(DsubError, match="choose another name"):
            model.save(target)
        with pytest.raises(DsubError, match="choose another name"):
            write_report(model, target)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("name", "content"), [("m.bin", b""), ("m.dsub", b"damaged")])
def test_a_model_replaces_an_empty_file_or_another_model(model, name, content, tmp_path):
    (path := tmp_path / name).write_bytes(content)
    for _ in range(2):
        model.save(path)
    assert load(path).fingerprint_ == model.fingerprint_


def test_a_report_replaces_a_report_of_any_name(model, tmp_path):
    write_report(model, path := tmp_path / "page")
    first = path.stat().st_ino
    write_report(model, path)
    assert path.stat().st_ino != first


def test_misleading_or_special_destinations_are_refused_before_the_fit(tmp_path):
    data, saved = write(tmp_path / "in", TABLE), tmp_path / "m.dsub"
    os.mkfifo(tmp_path / "pipe.html")
    assert "taken for Parquet" in refusal("fit", data, *FIT, "-o", data / "model.parquet")
    assert "is a folder" in refusal("fit", data, *FIT, "-o", f"{tmp_path}/models/")
    assert "is not a report" in refusal("fit", data, *FIT, "-o", saved, "--report", tmp_path / "pipe.html")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", "part.0.parquet", "pipe.html"]


def test_outputs_take_their_names_literally(tmp_path):
    data, saved = write(tmp_path / "in", TABLE), tmp_path / "d::1" / "m.dsub"
    assert command("fit", data, *FIT, "-o", saved).status == 0
    assert command("predict", saved, data, "-o", saved.parent / "p.pqt").status == 0
    assert sorted(path.name for path in saved.parent.iterdir() if path.is_file()) == ["m.dsub", "p.pqt"]
    assert "end its name in .parquet" in refusal("predict", saved, data, "-o", tmp_path / "p.csv")
    assert "Protocol not known" in refusal("fit", data, *FIT, "-o", "nothing://m.dsub")
