"""The calls to GitHub's REST API that the workflows' own steps make. A job's token lists what it may write."""

import io
import json
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from ci.replay import NAME

from support.servers import HOST


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        status, reply = self._route(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response(status)
        if status == 302:
            self.send_header("Location", reply)
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = answer

    def _route(self, body):
        github, address = self.server, urlsplit(self.path)
        call = f"{self.command} {address.path.removeprefix(f'/repos/{NAME}')}"
        scopes = self.headers.get("Authorization", "").removeprefix("Bearer ").split("+")
        if call == "GET /actions/artifacts" and github.shows_artifacts:
            (name,) = parse_qs(address.query)["name"]
            return 200, {"artifacts": [row for row, _ in reversed(github.artifacts) if row["name"] == name]}
        if call.startswith("GET /actions/artifacts/"):
            return 302, f"{github.url}/stored/{call.split('/')[-2]}"
        if call.startswith("GET /stored/"):
            return 200, github.artifacts[int(call.rpartition("/")[2]) - 1][1]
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


class _GitHub(HTTPServer):
    def add_artifact(self, name, content, branch="main", fork=False, expired=False):
        """`content` is the bytes of each file by its name, or the bytes of the archive."""
        if isinstance(content, dict):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for path, data in content.items():
                    archive.writestr(str(path), data)
            content = packed.getvalue()
        run = {"repository_id": 1, "head_repository_id": 2 if fork else 1, "head_branch": branch}
        row = {"id": len(self.artifacts) + 1, "name": name, "expired": expired, "workflow_run": run}
        self.artifacts.append((row, content))


@contextmanager
def github_api():
    with _GitHub((HOST, 0), _Handler) as server:
        server.url = f"http://{HOST}:{server.server_port}"
        server.pulls, server.artifacts, server.page_builds = [], [], 0
        server.has_pages = server.shows_artifacts = server.lets_actions_open_pulls = True
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
