"""An S3 server on loopback, for ``from tests.object_store import s3``."""

import functools
import logging
import uuid

import fsspec
import pytest


@functools.cache
def _endpoint():
    """One server for the whole run; its thread ends with the process."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return f"http://127.0.0.1:{server.get_host_and_port()[1]}"


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """The URL of a new, empty bucket, and the storage options that reach it."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "no-aws-settings"))
    options = {
        "key": "dummy-access-key",
        "secret": "dummy-secret-key",
        "endpoint_url": _endpoint(),
        "client_kwargs": {"region_name": "us-east-1"},
    }
    bucket = f"bucket-{uuid.uuid4().hex}"
    filesystem = fsspec.filesystem("s3", **options)
    filesystem.call_s3("create_bucket", Bucket=bucket)
    return f"s3://{bucket}", options
