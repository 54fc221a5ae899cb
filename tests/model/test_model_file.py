"""A damaged model file is refused in one line, or loads and predicts within its arrays.

To have every index checked, run this file with ``NUMBA_BOUNDSCHECK=1`` and an empty ``NUMBA_CACHE_DIR``.
"""

import copy
import errno
import functools
import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from dsub_dask import DsubError, load
from dsub_dask.learners.table import FAMILIES
from dsub_dask.model import archive, file
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.summary import summarise
from tests.commands import refusal
from tests.scoring import fit, rows

LEARNERS = ["tree", "nb", "ridge", "knn", "parzen", "kde", "gmm", "qda"]
ODD_VALUES = [None, True, -1, 0.5, 2**70, "", "x", "\ud800", [], [[]], ["x"], [1, 2, 3], {}, {"x": 1}]


@functools.cache
def table():
    """With nulls, a text column and a class of few rows, so that every kind of array is in use."""
    frame = rows(60).to_pandas()
    frame["text"] = [None if i % 11 == 0 else f"{label}{i % 2}" for i, label in enumerate(frame["y"])]
    frame.loc[::9, "f0"], frame.loc[:1, "y"] = np.nan, "rare"
    return pa.Table.from_pandas(frame)


@functools.cache
def model_of(learner):
    return fit(table(), estimator=learner, n_estimators=3, max_features=5, voting="soft", max_samples=40)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.dsub"


@pytest.fixture
def forge(path, monkeypatch):
    """Write any contents with a right checksum, and have any fingerprint pass for the right one."""

    def write(manifest, arrays):
        monkeypatch.setattr(Ensemble, "fingerprint", "forged")
        with path.open("wb") as stream:
            archive.write_archive(stream, manifest | {"fingerprint": "forged"}, arrays)
        return path

    return write


def loads_safely(path):
    """False if the file is refused. Otherwise it must describe itself, and predict or refuse the table."""
    try:
        model = load(path)
    except DsubError as error:
        assert str(path) in str(error)
        assert "\n" not in str(error)
        return False
    json.dumps(summarise(model.ensemble_), allow_nan=False)
    try:
        shares, votes = model.predict_proba(table()), model.member_votes(table())
    except DsubError:
        return False
    assert shares.shape == (60, len(model.classes_))
    assert -1 <= votes.min() <= votes.max() < len(model.classes_)
    return True


def array_edits(array, random):
    yield from (array[:-1], array[:0], np.concatenate([array, array[:1]]), array[None], array[::-1])
    yield array.astype(np.float32)
    if array.dtype.kind == "f":
        values = [np.nan, np.inf, -1.0, 0.0, 1e308, -1e308, 5e-324]
    else:
        limits = np.iinfo(np.uint8 if array.dtype == bool else array.dtype)
        top = int(array.max(initial=0))
        values = [
            v
            for v in (limits.min, -3, -1, 0, 1, 2, top, top + 1, limits.max)
            if limits.min <= v <= limits.max
        ]
    for value in values if array.size else []:
        for places in (*random.integers(array.size, size=2), slice(None)):
            edited = array.copy()
            edited.reshape(-1)[places] = value
            yield edited
    if array.dtype.kind == "i" and array.size > 1:  # A count moved to a neighbour keeps the sum.
        for place in random.integers(array.size - 1, size=3):
            edited = array.copy()
            edited.reshape(-1)[place : place + 2] += np.array([1, -1], array.dtype)
            yield edited


def manifest_edits(node):
    """Copies of a JSON value with one part, at any depth, removed or replaced."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        without = copy.copy(node)
        del without[key]
        yield without
        for value in (*ODD_VALUES, *manifest_edits(node[key])):
            edited = copy.copy(node)
            edited[key] = value
            yield edited


def test_the_learners_cover_every_family():
    assert {model_of(learner).ensemble_.predictor.family for learner in LEARNERS} == FAMILIES.keys()


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_loaded_model_predicts_and_saves_the_same(path, learner):
    model_of(learner).save(path)
    saved, loaded = path.read_bytes(), load(path)
    assert np.array_equal(loaded.predict_proba(table()), model_of(learner).predict_proba(table()))
    loaded.save(path)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("learner", LEARNERS)
def test_changed_bytes_give_the_same_model_or_a_refusal(path, learner):
    model_of(learner).save(path)
    saved, random, n_refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in random.integers(len(saved), size=120).tolist():
        flipped = saved[:place] + bytes([saved[place] ^ 1 << random.integers(8)]) + saved[place + 1 :]
        path.write_bytes(saved[:place] if place % 5 == 0 else flipped)
        if loads_safely(path):
            load(path).save(path)
            assert path.read_bytes() == saved
        else:
            n_refused += 1
    assert n_refused > 60


# Values near the largest float are valid, and may overflow.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("learner", LEARNERS)
def test_forged_arrays_are_refused_or_safe(forge, learner):
    manifest, arrays = file.describe(model_of(learner).ensemble_)
    random, outcomes = np.random.default_rng(1), set()
    assert loads_safely(forge(manifest, arrays))
    for name, array in arrays.items():
        assert not loads_safely(forge(manifest, {key: arrays[key] for key in arrays.keys() - {name}}))
        outcomes |= {loads_safely(forge(manifest, arrays | {name: e})) for e in array_edits(array, random)}
    assert outcomes == {False, True}


def test_a_forged_manifest_is_refused_or_safe(forge):
    manifest, arrays = file.describe(model_of("tree").ensemble_)
    edits = [*manifest_edits(manifest), *(manifest | {"family": family} for family in FAMILIES)]
    assert {loads_safely(forge(edited, arrays)) for edited in edits} == {False, True}


@pytest.mark.parametrize("name", ["method", "parameters", "learner", "n_rows", "left_out"])
def test_damaged_notes_get_one_line(path, name):
    ensemble = model_of("nb").ensemble_
    file.save_ensemble(replace(ensemble, notes=ensemble.notes | {name: [None]}), path)
    assert f"cannot load {path}: it is damaged" in refusal("inspect", path)
    assert not loads_safely(path)


def test_a_changed_array_fails_the_fingerprint(path):
    manifest, arrays = file.describe(model_of("ridge").ensemble_)
    with path.open("wb") as stream:
        archive.write_archive(stream, manifest, arrays | {"members/centre": arrays["members/centre"] + 1})
    assert "fingerprint" in refusal("inspect", path)


def test_a_newer_format_asks_for_an_upgrade(path):
    with zipfile.ZipFile(path, "w") as newer:
        newer.writestr("manifest.json", json.dumps({"format": archive.FORMAT, "format_version": 2}))
    assert "newer format version 2" in refusal("inspect", path)
    assert "upgrade" in refusal("predict", path, "data", "-o", path.parent / "out")


def test_a_pickled_array_is_not_loaded(path):
    model_of("nb").save(path)
    np.save(stream := io.BytesIO(), np.array([print], object))
    with zipfile.ZipFile(path, "a") as saved:
        saved.writestr("extra.npy", stream.getvalue())
    assert "header does not fit" in refusal("inspect", path)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    model_of("nb").save(path)
    saved, other = path.read_bytes(), model_of("tree")
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match="No space"):
        other.save(path)
    assert path.read_bytes() == saved
    assert list(path.parent.iterdir()) == [path]


def test_the_limit_is_on_the_unpacked_size(path, monkeypatch):
    model_of("nb").save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as saved:
        saved.writestr("zeros.npy", bytes(1 << 22))
    monkeypatch.setattr(archive, "MAX_MODEL_BYTES", 2 * path.stat().st_size)
    assert "unpacked, and the limit is" in refusal("inspect", path)
    monkeypatch.setattr(archive, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(DsubError, match="use fewer members"):
        model_of("nb").save(path)
