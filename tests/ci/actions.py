"""Stand-ins for the actions that the workflows use, as their manuals describe them."""

import os
import shutil
from fnmatch import fnmatch
from pathlib import Path

from ci.repository import git


class ActionFailed(Exception):
    pass


def checkout(job, given):
    """It fetches into an empty repository, so there is no origin/HEAD. Only a job that may write can push."""
    folder = job.workspace / given.get("path", ".")
    folder.mkdir(exist_ok=True)
    ref = job.context["github"]["ref"]
    git(folder, "init")
    git(folder, "remote", "add", "origin", job.owner.origin.as_uri())
    if depth := given.get("fetch-depth", 1):
        git(folder, "fetch", f"--depth={depth}", "--no-tags", "origin", ref)
    else:
        git(folder, "fetch", "origin", "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
        git(folder, "fetch", "origin", ref)
        git(folder, "update-ref", "--no-deref", "-d", "refs/remotes/origin/HEAD")
    if ref.startswith("refs/heads/"):
        git(folder, "switch", "--force-create", ref.removeprefix("refs/heads/"), "FETCH_HEAD")
    else:
        git(folder, "switch", "--detach", "FETCH_HEAD")
    if not given["persist-credentials"] or job.permissions.get("contents") != "write":
        git(folder, "remote", "set-url", "--push", "origin", str(folder / "no permission"))


def restore_cache(job, given):
    if saved := [path for key, path in job.owner.caches.items() if key.startswith(given["restore-keys"])]:
        shutil.copytree(saved[-1], given["path"])


def save_cache(job, given):
    job.owner.caches[given["key"]] = shutil.copytree(given["path"], job.owner.new_folder(), dirs_exist_ok=True)


def upload(job, given):
    """Names start at the path's first wildcard, or else below the path."""
    pattern, *left_out = given["path"].splitlines()
    root = Path(pattern.partition("/*")[0])
    store = job.owner.new_folder()
    content = {}
    for path in root.rglob("*"):
        name = path.relative_to(root)
        is_wanted = fnmatch(path, f"{pattern}/*") and not any(fnmatch(f"!{path}", each) for each in left_out)
        if path.is_file() and is_wanted and "/." not in f"/{name}":
            content[name] = store / str(len(content))
            os.link(path, content[name])
    if content:
        job.owner.artifacts[given["name"]] = content


def download(job, given):
    """Each of several artifacts gets a folder, unless they are merged. One whose content is None cannot be fetched."""
    assert not given.keys() & {"github-token", "run-id", "repository"}, "it could reach another run"
    artifacts = job.owner.artifacts
    names = [given["name"]] if "name" in given else [name for name in artifacts if fnmatch(name, given["pattern"])]
    for name in names:
        if artifacts.get(name) is None:
            raise ActionFailed(f"Unable to download {name}")
        folder = Path(given["path"], "" if len(names) == 1 or given.get("merge-multiple") else name)
        for relative, source in artifacts[name].items():
            target = folder / relative
            assert not target.exists(), f"two artifacts hold {relative}"
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


ACTIONS = {
    "actions/checkout": checkout,
    "actions/cache/restore": restore_cache,
    "actions/cache/save": save_cache,
    "actions/upload-artifact": upload,
    "actions/download-artifact": download,
}
