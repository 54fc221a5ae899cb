import pickle
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from numpy.testing import assert_array_equal

from dsub_dask import DsubError, ParquetSource
from dsub_dask.credentials import public_url
from dsub_dask.data.parquet import open_parquet
from tests.commands import command
from tests.data.tables import fit, mixed_table
from tests.object_store import s3  # noqa: F401

TABLE = mixed_table()


@pytest.fixture
def bucket(s3):  # noqa: F811
    url, options = s3
    for number, label in enumerate("abc"):
        upload(TABLE.slice(20 * number, 20).drop_columns("y"), f"{url}/t/y={label}/0.parquet", options)
    return url, options


def upload(table, url, options):
    with fsspec.open(url, "wb", **options) as file:
        pq.write_table(table, file)


def test_a_bucket_gives_the_local_model_and_no_secret(bucket):
    url, options = bucket
    plain = {name: options[name] for name in ("endpoint_url", "client_kwargs")}
    with_keys = url.replace("://", f"://{options['key']}:{options['secret']}@")
    for path, given in ((f"{url}/t/", options), (f"{url}/t/*/*.parquet", options), (f"{with_keys}/t", plain)):
        model = fit(source := ParquetSource(path, storage_options=given))
        assert model.fingerprint_ == fit(TABLE).fingerprint_
        assert_array_equal(model.predict(source), model.predict(TABLE))
        assert "dummy" not in repr(source)
        assert b"dummy" not in pickle.dumps(model)
    with pytest.raises(FileNotFoundError, match="nowhere") as refused:
        open_parquet(ParquetSource(f"{with_keys}/nowhere", storage_options=plain))
    assert "dummy" not in "".join(traceback.format_exception(refused.value))


def test_a_secret_that_the_store_repeats_is_hidden(bucket, monkeypatch):
    url, options = bucket

    def deny(*_, **__):
        raise PermissionError(f"the key {options['key']} is not valid")

    monkeypatch.setattr(s3fs.S3FileSystem, "_open", deny)
    with pytest.raises(DsubError, match=r"the key \*\*\* is not valid") as refused:
        open_parquet(ParquetSource(f"{url}/t", storage_options=options))
    assert "dummy" not in "".join(traceback.format_exception(refused.value))


@pytest.mark.parametrize(
    "url", ["https://u:p/w@h/a.parquet", "https://t@h/a.parquet", "https://h/a.parquet?sig=x&y=1"]
)
def test_a_url_loses_its_secrets(url):
    assert public_url(f"cannot read {url} now") == "cannot read https://h/a.parquet now"


def test_remote_reads_are_coalesced_and_notice_a_change(bucket, monkeypatch):
    url, options = bucket
    values, path = np.random.default_rng(0).random((300, 50)), f"{url}/wide.parquet"
    upload(pa.table(list(values), list(map(str, range(300)))), path, options)
    table, requests = open_parquet(ParquetSource(path, storage_options=options)), []
    fetch = s3fs.S3File._fetch_range
    monkeypatch.setattr(s3fs.S3File, "_fetch_range", lambda *given: requests.append(1) or fetch(*given))
    assert_array_equal(table.read(np.arange(300)).values, values)
    ((block, _),) = table.batches(0, 0, 50, np.arange(200), [])
    assert_array_equal(block.values, values[:200])
    assert 0 < len(requests) <= 4
    upload(TABLE, path, options)
    with pytest.raises(DsubError, match="changed during the run"):
        table.read(np.arange(3))


def test_files_without_a_suffix_are_read_and_never_replaced(bucket):
    url, options = bucket
    upload(TABLE.drop_columns("y"), path := f"{url}/t/y=a/000000_0", options)
    with pytest.raises(DsubError, match="is a Parquet file"):
        fit(TABLE).save(path, options)
    assert open_parquet(ParquetSource(f"{url}/t", storage_options=options)).n_rows == 2 * len(TABLE)


def test_keys_in_a_url_reach_every_output_and_no_message(bucket):
    url, options = bucket
    keyed = url.replace("://", f"://{options['key']}:{options['secret']}@")
    store = ["--storage-option", f"endpoint_url={options['endpoint_url']}"]
    fitting = "--label", "y", "--estimator", "nb", "--alpha", 0.5, "--report", f"{keyed}/r.html"
    for status, *arguments in (
        (0, "fit", f"{keyed}/t", "-o", f"{keyed}/m.dsub", *fitting),
        (0, "inspect", f"{keyed}/m.dsub"),
        (0, "predict", f"{keyed}/m.dsub", f"{keyed}/t", "-o", f"{keyed}/out"),
        (0, "rank", f"{keyed}/t", "--label", "y", "-o", f"{keyed}/rank.parquet"),
        (1, "inspect", f"{keyed}/absent.dsub"),
        (1, "predict", f"{keyed}/m.dsub", f"{keyed}/t", "-o", f"{keyed}/t/out"),
        (1, "fit", f"{keyed}/t", "-o", f"{keyed}/t/y=a/0.parquet", *fitting),
    ):
        outcome = command(*arguments, *store)
        assert outcome.status == status, outcome.err
        assert "dummy" not in outcome.out + outcome.err
    written = {path.rpartition("/")[2] for path in fsspec.filesystem("s3", **options).ls(url, refresh=True)}
    assert written == {"t", "m.dsub", "r.html", "out", "rank.parquet"}
