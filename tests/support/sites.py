"""Destinations that a test can read and meddle with."""

import hashlib
import json
import posixpath
import re
import threading
from urllib.parse import unquote, urljoin
from urllib.request import urlopen

from gpukiln.model import manifest
from gpukiln.publish.stores import BucketStore, Folder


class Place:
    """A new, empty destination, which the test can also read and meddle with."""

    def __init__(self, folder, s3=None):
        self.bucket = s3 and s3.open(s3.new_url())
        self.folder = folder
        self.store = BucketStore(self.bucket) if s3 else Folder(folder)
        self.name = self.store.name

    def contents(self):
        return {path: self.store.read(path).content for path in self.store.paths()}

    def put(self, path, content):
        assert self.store.swap(path, content, self.store.read(path))

    def delete(self, path):
        return self.bucket.delete(path) if self.bucket else (self.folder / path).unlink()

    def artifacts(self):
        return manifest.loads(self.store.read("manifest.json").content, "").artifacts


def listed(contents):
    """The artifacts on the index pages. Asserts that whatever any page or the manifest names is there, and whole."""
    indexed, others = {}, {}
    for path, content in contents.items():
        folder, _, name = path.rpartition("/")
        if name == "repodata.json":
            records = json.loads(content)["packages.conda"]
            indexed |= {f"{folder}/{file}": record["sha256"] for file, record in records.items()}
        elif path == "manifest.json":
            others |= {
                entry["path"]: entry["sha256"] for entry in json.loads(content)["artifacts"] if not entry["yanked"]
            }
        elif path.startswith("simple/") and name == "index.html":
            assert all(f"{folder}/{to}/index.html" in contents for to in re.findall(r'href="(\w+)/"', content.decode()))
            for link, sha256, beside in re.findall(r'href="(.*?)#sha256=(\w+)".*?sha256=(\w+)', content.decode()):
                wheel = posixpath.normpath(f"{folder}/{unquote(link)}")
                indexed[wheel], others[f"{wheel}.metadata"] = sha256, beside
    assert all(hashlib.sha256(contents[path]).hexdigest() == sha256 for path, sha256 in (indexed | others).items())
    return set(indexed)


class Meddled:
    """A store that calls `meddle` once, before its `count`th write or read of a `watched` file."""

    def __init__(self, store, count, meddle, watched=()):
        self.store, self.left, self.meddle, self.watched, self.lock = store, count, meddle, watched, threading.Lock()

    def __getattr__(self, name):
        def counted(path, *rest):
            if name != "read" or path in self.watched:
                with self.lock:
                    self.left -= 1
                    if self.left == -1:
                        self.meddle()
            return getattr(self.store, name)(path, *rest)

        return counted if name in ("add", "swap", "delete", "read") else getattr(self.store, name)


def offered(pages):
    """The names of the files on the indexes of a folder for Pages. Asserts that each link gives the right bytes."""
    links, beside = {}, {}
    for page in pages.glob("simple/*/*/index.html"):
        for link, sha256, described in re.findall(r'href="(.*?)#sha256=(\w+)".*?sha256=(\w+)', page.read_text()):
            url = urljoin(page.as_uri(), link)
            links[url], beside[f"{url}.metadata"] = sha256, described
    for page in pages.glob("conda/*/repodata.json"):
        repodata = json.loads(page.read_bytes())
        base = repodata["info"].get("base_url", page.as_uri())
        links |= {urljoin(base, name): record["sha256"] for name, record in repodata["packages.conda"].items()}
    for url, sha256 in (links | beside).items():
        with urlopen(url) as answer:
            assert hashlib.sha256(answer.read()).hexdigest() == sha256
    return {unquote(url.rpartition("/")[2]) for url in links}
