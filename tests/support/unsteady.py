"""A server on loopback that is as real ones are: behind TLS, asking for credentials, and failing now and then."""

import socket
import ssl
import struct
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import ThreadingHTTPServer

from support.projects import output
from support.servers import HOST, Files

RESET = "reset"  # in place of a status: the connection is reset before the handshake ends


@dataclass
class Unsteady:
    url: str = ""
    requests: list = field(default_factory=list)  # the path and the status of each
    failure: int | str | None = None  # a status, or RESET
    retry_after: str | None = None
    admit: Callable = lambda request: True  # may change the request's path


class _Server(ThreadingHTTPServer):
    def finish_request(self, request, client_address):
        if self.state.failure == RESET:
            request.recv(1)
            self.state.requests.append(("", RESET))
            request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            request.close()
            return
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) as connection:
            super().finish_request(connection, client_address)


class _Handler(Files):
    def send_head(self):
        state = self.server.state
        if isinstance(state.failure, int):
            return self._refuse(state.failure, {"Retry-After": state.retry_after} if state.retry_after else {})
        if not state.admit(self):
            return self._refuse(401, {"WWW-Authenticate": 'Basic realm="test"'})
        return super().send_head()

    def _refuse(self, status, headers):
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()


def make_authority(folder):
    """Write authority.pem, with server.pem and server.key for loopback, which it has signed. Return the first."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    authority = "-subj /CN=authority -keyout authority.key -out authority.pem -addext keyUsage=keyCertSign"
    server = "-subj /CN=server -keyout server.key -out server.pem -CA authority.pem -CAkey authority.key"
    server += f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    for options in (authority, server):
        output(*request.split(), *options.split(), cwd=folder)
    return folder / "authority.pem"


@contextmanager
def tls_server(folder, authority, handler=_Handler):
    """Serve `folder`, with the certificate that lies beside `authority`."""
    with _Server((HOST, 0), partial(handler, directory=str(folder))) as server:
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(authority.with_name("server.pem"), authority.with_name("server.key"))
        server.state = Unsteady(f"https://{HOST}:{server.server_port}")
        server.requests = server.state.requests
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server.state
        finally:
            server.shutdown()
            thread.join()
