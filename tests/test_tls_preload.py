import runpy
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security


def connected_pair(security):
    near, far = socket.socketpair()
    server = security.get_listen_args("scheduler")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(server.wrap_socket, near, server_side=True)
        client = security.get_connection_args("client")["ssl_context"].wrap_socket(far)
        return accepted.result(), client


def test_a_broken_connection_does_not_break_a_healthy_one(monkeypatch):
    for name in ("read", "send", "do_handshake"):  # So that they are put back afterwards.
        monkeypatch.setattr(ssl.SSLSocket, name, getattr(ssl.SSLSocket, name))
    runpy.run_module("dsub_dask.tls_preload")
    security = Security.temporary()
    (healthy, peer), (broken, gone) = connected_pair(security), connected_pair(security)
    with healthy, peer, broken:
        gone.close()
        with pytest.raises(OSError):
            broken.send(b"lost")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
