"""GitHub's releases on loopback, as its documentation describes them.

Four servers stand for its four hosts: the API, the uploads, the web site and the store that downloads are sent on to.
"""

import hashlib
import itertools
import json
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shutil import copyfileobj
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from support.servers import Files, http_server

TOKEN = "test-token"
REPOSITORY = "acme/demo"
_REPO = f"/repos/{REPOSITORY}"
_MOST_ASSETS = 1000
_LARGEST_ASSET = 2 * 1024**3


class Refusal(Exception):
    def __init__(self, status, message, headers=None, /, **error):
        self.answer = (status, {"message": message, "errors": [error] if error else []}, headers or {})


class HangUp(Exception):
    """Close the connection with no answer."""


def invalid(message=None, code="custom"):
    return Refusal(422, "Validation Failed", code=code, message=message)


def rate_limit(kind, seconds):
    if kind == "primary":
        headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time() + seconds))}
        return Refusal(403, "API rate limit exceeded", headers)
    headers = {} if seconds is None else {"Retry-After": str(seconds)}
    return Refusal(403, "You have exceeded a secondary rate limit", headers)


@dataclass
class Asset:
    id: int
    name: str
    label: str = ""
    state: str = "starter"
    size: int = 0
    sha256: str = ""


@dataclass
class Release:
    id: int
    tag_name: str
    draft: bool = False
    prerelease: bool = False
    immutable: bool = False
    target_commitish: str = "main"
    assets: dict = field(default_factory=dict)


class GitHub:
    """One repository. `before` and `after` are called around each request, with its method and its action's name."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.urls = {}
        self.releases = {}
        self.tags = {}  # the commit of each
        self.commits = {"main": {"parents": ["earlier"]}}
        self.latest = None
        self.used_tags = set()
        self.immutable_releases = False
        self.renames_plus = False  # github.com keeps a + that was sent as %2B
        self.gives_digests = True
        self.private = False
        self.may_write = True
        self.former_name = None
        self.most_listed = 10_000
        self.requests = []
        self.before = self.after = lambda method, action: None
        self.lock = threading.RLock()
        self._ids = itertools.count(1)

    @property
    def environ(self):
        return {"GITHUB_TOKEN": TOKEN, "GITHUB_API_URL": self.urls["api"], "GITHUB_SERVER_URL": self.urls["web"]}

    @property
    def writes(self):
        return [action for method, action in self.requests if method != "GET"]

    def contents(self):
        """The names of each release's assets, by its tag."""
        return {
            release.tag_name + " (draft)" * release.draft: sorted(release.assets) for release in self.releases.values()
        }

    def release(self, tag):
        return next((each for each in self.releases.values() if each.tag_name == tag and not each.draft), None)

    def add_release(self, tag, **more):
        release = Release(next(self._ids), tag, **more)
        self.releases[release.id] = release
        return release

    def add_asset(self, release, name, **more):
        release.assets[name] = Asset(next(self._ids), name, **more)
        return release.assets[name]

    def path_of(self, asset):
        return self.folder / f"asset-{asset.id}"

    def stored_name(self, name):
        kept = "A-Za-z0-9_@-" if self.renames_plus else "+A-Za-z0-9_@-"
        return re.sub(f"[^{kept}]+", ".", name).strip(".")

    def asset_row(self, asset):
        digest = f"sha256:{asset.sha256}" if asset.sha256 and self.gives_digests else None
        return {key: getattr(asset, key) for key in ("id", "name", "label", "state", "size")} | {"digest": digest}

    def release_row(self, release):
        row = {key: getattr(release, key) for key in ("id", "tag_name", "draft", "prerelease", "immutable")}
        row["upload_url"] = f"{self.urls['uploads']}{_REPO}/releases/{release.id}/assets{{?name,label}}"
        row["assets"] = [self.asset_row(asset) for asset in release.assets.values()][:100]  # no more is promised
        return row


class _Handler(Files):
    def __init__(self, hub, host, *args, **options):
        self.hub = hub
        self.host = host
        super().__init__(*args, **options)

    def serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))  # which reads a bare + as a space
        self.unread = int(self.headers.get("Content-Length", 0))
        try:
            action, arguments = self.route(url.path)
            self.hub.requests.append((self.command, action))
            self.hub.before(self.command, action)
            self.authorize()
            with ExitStack() as stack:
                if action != "upload":
                    stack.enter_context(self.hub.lock)
                answer = getattr(self, action)(*arguments)
            self.hub.after(self.command, action)
        except Refusal as refusal:
            answer = refusal.answer
        except HangUp:
            return
        for _ in self.chunks():
            pass
        self.answer(*answer)

    do_GET = do_HEAD = do_POST = do_PATCH = do_DELETE = serve

    def route(self, path):
        method = "GET" if self.command == "HEAD" else self.command
        for host, verb, pattern, action in _ROUTES:
            if (host, verb) == (self.host, method) and (match := re.fullmatch(pattern, path, re.IGNORECASE)):
                return action, map(unquote, match.groups())
        if self.host == "api" and path == f"/repos/{self.hub.former_name}":
            raise Refusal(301, "Moved Permanently", {"Location": f"{self.hub.urls['api']}{_REPO}"})
        raise Refusal(404, "Not Found")

    def authorize(self):
        given = self.headers["Authorization"]
        if self.host == "store" and given:
            raise Refusal(400, "Only one auth mechanism allowed")
        if self.host in ("api", "uploads") and given != f"Bearer {TOKEN}":
            raise Refusal(401, "Bad credentials")
        if self.command not in ("GET", "HEAD") and not self.hub.may_write:
            raise Refusal(403, "Resource not accessible by integration")

    def chunks(self):
        while self.unread and (chunk := self.rfile.read(min(self.unread, 1 << 20))):
            self.unread -= len(chunk)
            yield chunk

    def document(self):
        return json.loads(b"".join(self.chunks()))

    def answer(self, status, content=None, headers=None):
        body = b"" if content is None or isinstance(content, Path) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", content.stat().st_size if isinstance(content, Path) else len(body))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(body)
        if isinstance(content, Path):
            with content.open("rb") as file:
                copyfileobj(file, self.wfile)

    def paged(self, items, row):
        size = min(int(self.query.get("per_page", 30)), 100)
        page = int(self.query.get("page", 1))
        if page * size > self.hub.most_listed:
            raise Refusal(422, f"Only the first {self.hub.most_listed} results are available.")
        headers = {}
        if len(items) > page * size:
            url = f"{self.hub.urls['api']}{urlsplit(self.path).path}?per_page={size}&page={page + 1}"
            headers["Link"] = f'<{url}>; rel="next"'
        return 200, [row(item) for item in items[(page - 1) * size : page * size]], headers

    def found(self, thing):
        if thing is None:
            raise Refusal(404, "Not Found")
        return thing

    def by_id(self, number):
        return self.found(self.hub.releases.get(int(number)))

    def owner_and_asset(self, number):
        pairs = ((release, asset) for release in self.hub.releases.values() for asset in release.assets.values())
        return self.found(next((pair for pair in pairs if pair[1].id == int(number)), None))

    def repository(self):
        home = f"{self.hub.urls['web']}/{REPOSITORY}"
        return 200, {"full_name": REPOSITORY, "private": self.hub.private, "html_url": home}

    def list_releases(self):
        return self.paged(list(reversed(self.hub.releases.values())), self.hub.release_row)

    def release_by_tag(self, tag):
        return 200, self.hub.release_row(self.found(self.hub.release(tag)))

    def create_tree(self):
        return 201, {"sha": hashlib.sha1(json.dumps(self.document()["tree"]).encode()).hexdigest()}

    def create_commit(self):
        commit = self.document()
        sha = hashlib.sha1(json.dumps(commit).encode()).hexdigest()
        self.hub.commits[sha] = commit
        return 201, {"sha": sha}

    def create_release(self):
        asked = self.document()
        target = asked.get("target_commitish", "main")
        if target not in self.hub.commits:
            raise invalid(code="invalid")
        if not asked.get("draft"):
            self.check_tag(asked["tag_name"])
        release = self.hub.add_release(
            asked["tag_name"], draft=True, prerelease=asked.get("prerelease", False), target_commitish=target
        )
        self.apply(release, {"draft": False} | asked)
        return 201, self.hub.release_row(release)

    def update_release(self, number):
        release = self.by_id(number)
        self.apply(release, self.document())
        return 200, self.hub.release_row(release)

    def check_tag(self, tag):
        if tag in self.hub.used_tags:
            raise invalid("tag_name was used by an immutable release")
        if self.hub.release(tag):
            raise invalid(code="already_exists")

    def apply(self, release, asked):
        if not release.draft or asked.get("draft", True):
            return
        tag = asked.get("tag_name", release.tag_name)
        self.check_tag(tag)
        release.tag_name, release.draft, release.immutable = tag, False, self.hub.immutable_releases
        self.hub.tags.setdefault(tag, release.target_commitish)
        if release.immutable:
            self.hub.used_tags.add(tag)
        if asked.get("make_latest", "true") == "true" and not release.prerelease:
            self.hub.latest = tag

    def delete_release(self, number):
        del self.hub.releases[self.by_id(number).id]
        return (204,)

    def delete_tag(self, tag):
        if not self.hub.tags.pop(tag, None):
            raise Refusal(422, "Reference does not exist")
        return (204,)

    def list_assets(self, number):
        return self.paged(list(self.by_id(number).assets.values()), self.hub.asset_row)

    def get_asset(self, number):
        _, asset = self.owner_and_asset(number)
        if self.headers["Accept"] == "application/octet-stream":
            return self.send_on(asset)
        return 200, self.hub.asset_row(asset)

    def delete_asset(self, number):
        release, asset = self.owner_and_asset(number)
        if release.immutable:
            raise invalid("Cannot delete asset from an immutable release")
        del release.assets[asset.name]
        return (204,)

    def upload(self, number):
        name = self.hub.stored_name(self.query["name"])
        with self.hub.lock:
            release = self.by_id(number)
            if release.immutable:
                raise Refusal(422, "Cannot upload assets to an immutable release.")
            if not 0 < self.unread < _LARGEST_ASSET or not self.headers["Content-Type"]:
                raise invalid("size is not included in the list")
            if name in release.assets:
                raise invalid(code="already_exists")
            if len(release.assets) >= _MOST_ASSETS:
                raise invalid("file_count limited to 1000 assets per release")
            asset = self.hub.add_asset(release, name, label=self.query.get("label", ""))
        self.hub.before("POST", "receive")  # a failure from here on leaves the asset in the state `starter`
        sha256 = hashlib.sha256()
        with self.hub.path_of(asset).open("wb") as file:
            for chunk in self.chunks():
                sha256.update(chunk)
                file.write(chunk)
        if self.unread:
            raise HangUp
        with self.hub.lock:
            self.owner_and_asset(asset.id)
            if release.immutable:
                raise Refusal(422, "Cannot upload assets to an immutable release.")
            asset.state, asset.sha256 = "uploaded", sha256.hexdigest()
            asset.size = self.hub.path_of(asset).stat().st_size
        return 201, self.hub.asset_row(asset)

    def download(self, tag, name):
        release = self.found(None if self.hub.private else self.hub.release(tag))
        return self.send_on(self.found(release.assets.get(name)))

    def send_on(self, asset):
        if asset.state != "uploaded":
            raise Refusal(404, "Not Found")
        disposition = quote(f"attachment; filename={asset.name}")
        address = f"{self.hub.urls['store']}/{asset.id}?response-content-disposition={disposition}"
        return 302, None, {"Location": address}

    def content(self, number):
        _, asset = self.owner_and_asset(number)
        headers = {
            "Content-Type": "application/octet-stream",
            "Content-Disposition": self.query["response-content-disposition"],
        }
        return 200, self.hub.path_of(asset), headers


_ROUTES = [
    ("api", "GET", _REPO, "repository"),
    ("api", "GET", f"{_REPO}/releases", "list_releases"),
    ("api", "POST", f"{_REPO}/releases", "create_release"),
    ("api", "GET", f"{_REPO}/releases/tags/(.+)", "release_by_tag"),
    ("api", "PATCH", rf"{_REPO}/releases/(\d+)", "update_release"),
    ("api", "DELETE", rf"{_REPO}/releases/(\d+)", "delete_release"),
    ("api", "GET", rf"{_REPO}/releases/(\d+)/assets", "list_assets"),
    ("api", "GET", rf"{_REPO}/releases/assets/(\d+)", "get_asset"),
    ("api", "DELETE", rf"{_REPO}/releases/assets/(\d+)", "delete_asset"),
    ("api", "POST", f"{_REPO}/git/trees", "create_tree"),
    ("api", "POST", f"{_REPO}/git/commits", "create_commit"),
    ("api", "DELETE", f"{_REPO}/git/refs/tags/(.+)", "delete_tag"),
    ("uploads", "POST", rf"{_REPO}/releases/(\d+)/assets", "upload"),
    ("web", "GET", f"/{REPOSITORY}/releases/download/([^/]+)/([^/]+)", "download"),
    ("store", "GET", r"/(\d+)", "content"),
]


@contextmanager
def github_server(folder):
    """The repository acme/demo, whose assets are kept in `folder`."""
    hub = GitHub(folder)
    hub.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for host in ("api", "uploads", "web", "store"):
            hub.urls[host] = stack.enter_context(http_server(folder, partial(_Handler, hub, host))).url
        yield hub
