"""For a Dask cluster with TLS: give ``--preload dsub_dask.tls_preload`` to the scheduler and the workers.

With OpenSSL 3.4 or later, a broken connection leaves its error in the thread's queue, and CPython reports it
again for healthy connections (gh-148594). Importing this module makes such a failure empty the queue.
"""

import contextlib
import functools
import ssl
from collections.abc import Callable
from typing import Any


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except ConnectionError:
            with contextlib.suppress(ssl.SSLError):  # No call only empties the queue, but this refusal does.
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return call


for _name in ("read", "send", "do_handshake"):
    setattr(ssl.SSLSocket, _name, _clearing_errors(getattr(ssl.SSLSocket, _name)))
