"""Keep secrets out of messages, whether they came in a URL or as storage options."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

# A secret key may hold a slash, so only the `@` ends it.
_USER = re.compile(r"(?<=://)([^/:@\s]+):([^@\s]*)@|(?<=https://)[^/@\s]+@|(?<=http://)[^/@\s]+@")
_QUERY = re.compile(r"(://[^\s?]+)\?[^\s'\"=/]+=[^\s'\"]*")
_SECRET_NAME = re.compile("key|secret|token|pass|credential|auth|connection_string|cookie", re.IGNORECASE)


def public_url(text: str) -> str:
    """`text` without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def split_credentials(url: str) -> tuple[str, dict[str, str]]:
    """Turn the keys in an S3 URL into options; s3fs would take them for part of the bucket's name."""
    found = _USER.search(url) if url.startswith(("s3://", "s3a://")) else None
    if found is None or found[1] is None:
        return url, {}
    return url.replace(found[0], "", 1), {"key": unquote(found[1]), "secret": unquote(found[2])}


def public_cause(error: BaseException, options: Mapping[str, Any]) -> str:
    """The first line of another library's error, less any secret that it repeats."""
    text = public_url(str(error).strip() or type(error).__name__)
    for secret in sorted(_secrets(options), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text.partition("\n")[0]


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and _SECRET_NAME.search(str(name)):
            yield value
