"""From a user's path or URL to an fsspec file system. Every input and output is found through here."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dsub_dask.credentials import public_cause, split_credentials
from dsub_dask.errors import DsubError

type PathLike = str | os.PathLike[str]


def local_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def locate(path: PathLike, options: dict[str, Any] | None = None) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system, and the path as that knows it. A store that does not answer is refused."""
    url, keys = split_credentials(os.fspath(path))
    if "://" not in url:  # fsspec would take `::` in a folder's name for a chain of file systems.
        return LocalFileSystem(), local_path(url)
    options = keys | (options or {})
    with plain_errors(f"cannot reach {url}", options):
        filesystem, location = fsspec.url_to_fs(url, **options)
        filesystem.invalidate_cache()
        # `isfile` and `isdir` would hide missing keys or a wrong endpoint.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            filesystem.info(location)
    return filesystem, location.rstrip("/")


@contextlib.contextmanager
def plain_errors(failure: str, options: dict[str, Any]) -> Iterator[None]:
    """Each file system has errors of its own, and some repeat a secret among its `options`."""
    try:
        yield
    except DsubError, ImportError:
        raise
    except FileNotFoundError as error:
        raise FileNotFoundError(public_cause(error, options)) from None
    except Exception as error:
        raise DsubError(f"{failure}: {public_cause(error, options)}") from None
