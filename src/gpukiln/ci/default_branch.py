"""The repository's default branch. A developer's clone and a runner's checkout must give the same answer."""

import json
import re
from pathlib import Path

from gpukiln.core.errors import UsageError
from gpukiln.core.settings import Settings
from gpukiln.model import CiSettings
from gpukiln.sources import git

_USUAL_NAMES = {"main", "master", "trunk"}
_FIX = "set  ci: {branch: NAME}  in the matrix"


def find(ci: CiSettings, root: Path, settings: Settings) -> str:
    if ci.branch_is_given:
        return ci.branch
    repository = git.repository_of(root, settings)
    if not repository:
        return ci.branch
    branch = _from_github(root, settings) or _from_git(repository)
    if not re.fullmatch(CiSettings.BRANCH_PATTERN, branch):
        raise UsageError(f"the default branch {branch} has characters that a workflow would misread", "rename it")
    return branch


def _from_github(root: Path, settings: Settings) -> str:
    """In a job, the event says which it is. The checkout does not."""
    workspace = settings.environ.get("GITHUB_WORKSPACE")
    event_file = settings.environ.get("GITHUB_EVENT_PATH")
    if not workspace or not event_file or Path(workspace).resolve() != root:
        return ""
    event = json.loads(Path(event_file).read_bytes())
    return str(event.get("repository", {}).get("default_branch", ""))


def _from_git(repository: git.Repository) -> str:
    """A clone knows. A repository that began here has to go by the names of its branches."""
    if target := repository.ask("for-each-ref", "--format=%(symref)", "refs/remotes/origin/HEAD").strip():
        return target.removeprefix("refs/remotes/origin/")
    local = repository.ask("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/").split()
    pushed = repository.ask("for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes/origin/").split()
    current = repository.ask("branch", "--show-current").split()  # before the first commit it is in neither list
    names = {*local, *pushed, *current}
    candidates = (_USUAL_NAMES & set(pushed)) or (_USUAL_NAMES & names) or names
    if len(candidates) != 1:
        raise UsageError(f"cannot tell which is the default branch of {repository.root}", _FIX)
    return candidates.pop()
