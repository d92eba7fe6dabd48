"""The calls to GitHub's REST API that the workflows' own steps make. A job's token lists what it may write."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from ci.replay import NAME

from support.servers import HOST


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        status, reply = self._route(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = answer

    def _route(self, body):
        github, address = self.server, urlsplit(self.path)
        call = f"{self.command} {address.path.removeprefix(f'/repos/{NAME}')}"
        scopes = self.headers["Authorization"].removeprefix("Bearer ").split("+")
        if call == "POST /pages/builds" and "pages" in scopes and github.has_pages:
            github.page_builds += 1
            return 201, {"status": "queued"}
        if call == "GET /pulls":
            (head,) = parse_qs(address.query)["head"]
            return 200, [pull for pull in github.pulls if head == f"{NAME.partition('/')[0]}:{pull['head']}"]
        if call == "POST /pulls" and "pull-requests" in scopes and github.lets_actions_open_pulls:
            github.pulls.append(json.loads(body) | {"number": len(github.pulls) + 1})
            return 201, github.pulls[-1]
        if call.startswith("PATCH /pulls/") and "pull-requests" in scopes:
            github.pulls[int(call.rpartition("/")[2]) - 1].update(json.loads(body))
            return 200, {}
        return 403, {"message": "Resource not accessible by integration"}

    def log_message(self, *_):
        pass


@contextmanager
def github_api():
    with HTTPServer((HOST, 0), _Handler) as server:
        server.url = f"http://{HOST}:{server.server_port}"
        server.pulls, server.page_builds = [], 0
        server.has_pages = server.lets_actions_open_pulls = True
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
