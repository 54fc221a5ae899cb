"""The container of a model file: a zip of one JSON manifest and plain arrays, checked as a whole."""

import hashlib
import io
import json
import math
import tokenize
import warnings
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from dsub_dask.errors import DsubError, ModelFileError
from dsub_dask.learners.predictor import Arrays, digest_arrays
from dsub_dask.limits import MAX_MODEL_BYTES

FORMAT = "dsub-dask model"
FORMAT_VERSION = 1

_MANIFEST = "manifest.json"

# What the zip, JSON and array readers raise for damaged content.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    KeyError,
    NotImplementedError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def checksum(manifest: dict[str, Any], arrays: Arrays) -> str:
    text = json.dumps(manifest, sort_keys=True, allow_nan=False)
    return hashlib.sha256(text.encode() + digest_arrays(arrays)).hexdigest()


def write_archive(stream: IO[bytes], manifest: dict[str, Any], arrays: Arrays) -> None:
    """Equal contents give equal bytes: the order, timestamps and attributes are fixed."""
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "checksum": checksum(manifest, arrays)}
    text = json.dumps(header | manifest, indent=1, allow_nan=False).encode()
    size = len(text) + sum(array.nbytes + 256 for array in arrays.values())
    if size > MAX_MODEL_BYTES:
        raise DsubError(f"{_too_large(size)}; use fewer members or rows (n_estimators, max_samples)")
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_entry(_MANIFEST), text)
        for name in sorted(arrays):
            with archive.open(_entry(f"{name}.npy"), "w", force_zip64=arrays[name].nbytes > 1 << 30) as entry:
                np.lib.format.write_array(
                    entry, np.ascontiguousarray(arrays[name]), (1, 0), allow_pickle=False
                )


def read_archive(stream: IO[bytes]) -> tuple[dict[str, Any], Arrays]:
    try:
        with zipfile.ZipFile(stream) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            if size > MAX_MODEL_BYTES:
                raise ModelFileError(_too_large(size))
            manifest = _checked_header(json.loads(_read_entry(archive, _MANIFEST)))
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            arrays = {name: _parse_array(_read_entry(archive, f"{name}.npy")) for name in names}
        if manifest.pop("checksum") != checksum(manifest, arrays):
            raise ValueError("its checksum is wrong")
    except ModelFileError:
        raise
    except _DAMAGE as error:
        raise ModelFileError(f"it is damaged, or not a dsub-dask model ({error})") from error
    return manifest, arrays


def _too_large(size: int) -> str:
    return f"the model takes {size / 2**30:.1f} GiB unpacked, and the limit is {MAX_MODEL_BYTES >> 30} GiB"


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system, entry.external_attr = 3, 0o644 << 16
    return entry


def _read_entry(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    # Only these methods unpack no more than they are asked for.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has an unknown compression")
    with archive.open(entry) as content:
        return content.read(entry.file_size + 1)


def _checked_header(manifest: Any) -> dict[str, Any]:
    if not isinstance(manifest, dict) or manifest.pop("format", None) != FORMAT:
        raise ValueError("its manifest is another program's")
    version = manifest.pop("format_version")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"it has the newer format version {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade dsub-dask"
        )
    if version != FORMAT_VERSION:
        raise ValueError(f"no format has the version {version}")
    return manifest


def _parse_array(content: bytes) -> np.ndarray:
    """NumPy's own loader would allocate whatever shape the header claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    with warnings.catch_warnings(action="ignore"):
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    if (
        fortran_order
        or dtype.kind not in "biuf"
        or math.prod(shape) * dtype.itemsize != len(content) - stream.tell()
    ):
        raise ValueError("an array's header does not fit its data")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).copy()
