"""One bucket on loopback that follows Amazon's manual where SeaweedFS does not: a key is any text, and with no right
to list, a missing key is a 403."""

import hashlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from support.servers import Files, http_server

HANG_UP = (0, "")  # a failure in which the write is made, and the answer lost


@dataclass
class Amazon:
    url: str = ""
    objects: dict = field(default_factory=dict)  # by key, the content and the headers
    anyone_may_list: bool = True
    failures: dict = field(default_factory=dict)  # by the end of a key, the status and code for each of its next PUTs


def _etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class _Handler(Files):
    protocol_version = "HTTP/1.1"  # or boto3 waits a second for "100 Continue"
    disable_nagle_algorithm = True
    state: Amazon

    @property
    def key(self):
        return unquote(urlsplit(self.path).path).partition("/kiln/")[2]

    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query)
        if "list-type" in query:
            return self.list(query.get("prefix", [""])[0])
        if self.key in self.state.objects:
            content, headers = self.state.objects[self.key]
            return self.answer(
                200, content, headers | {"ETag": _etag(content), "Last-Modified": self.date_time_string()}
            )
        if self.state.anyone_may_list or "Authorization" in self.headers:
            return self.refuse(404, "NoSuchKey")
        return self.refuse(403, "AccessDenied")

    do_HEAD = do_GET

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        due = [failures for end, failures in self.state.failures.items() if self.key.endswith(end) and failures]
        failure = due[0].pop(0) if due else None
        if failure and failure != HANG_UP:
            return self.refuse(*failure)
        old = self.state.objects.get(self.key)
        if "If-Match" in self.headers and not old:
            return self.refuse(404, "NoSuchKey")
        if old and ("If-None-Match" in self.headers or self.headers["If-Match"] not in (None, _etag(old[0]))):
            return self.refuse(412, "PreconditionFailed")
        kept = {name: self.headers[name] for name in ("Content-Type", "x-amz-meta-sha256") if name in self.headers}
        self.state.objects[self.key] = content, kept
        if failure:
            self.close_connection = True
            return None
        return self.answer(200)

    def do_DELETE(self):
        self.state.objects.pop(self.key, None)
        self.answer(204)

    def list(self, prefix):
        rows = ""
        for key, (content, _) in sorted(self.state.objects.items()):
            if key.startswith(prefix):
                rows += f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size><ETag>{_etag(content)}</ETag>"
                rows += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        self.answer(200, f"<ListBucketResult>{rows}</ListBucketResult>".encode())

    def refuse(self, status, code, headers=None):
        self.answer(status, f"<Error><Code>{code}</Code></Error>".encode(), headers)

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextmanager
def amazon_server(folder):
    """The bucket is named kiln."""
    state = Amazon()
    with http_server(folder, type("Handler", (_Handler,), {"state": state})) as server:
        state.url = server.url
        yield state
