"""Fetching from someone's repository, with the user's own git, certificates and credentials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpukiln.core import certificates, download, logins, masking, process, retries
from gpukiln.core.errors import NETWORK_FIX, CommandError, KilnError, NetworkError, UsageError
from gpukiln.core.settings import Settings
from gpukiln.guest.network import addresses

FETCHED = "refs/fetched"  # where a fetch leaves what it was asked for
_COMMIT = re.compile(r"[0-9a-fA-F]{7,40}")
_WHOLE_COMMIT_DIGITS = 40
_PROTOCOLS = "git:http:https:ssh"
_USERS_SETTINGS = ("GIT_CONFIG", "GIT_SSL_", "GIT_SSH", "GIT_ASKPASS", "GIT_PROXY_", "SSH_", "GH_", "GITHUB_TOKEN")
_OUR_SETTINGS = ("gc.auto=0", "maintenance.auto=false", "fetch.unpackLimit=1", "core.hooksPath=/dev/null")
# git appends what it wants of the helper, which `:` takes. The values stay off every command line.
_HELPER = '!printf "username=%s\\npassword=%s\\n" "$GPUKILN_GIT_USER" "$GPUKILN_GIT_PASSWORD"; :'
_COMPLAINT_LINES = 3


@dataclass(frozen=True)
class Remote:
    url: str  # with no credentials
    settings: Settings
    logins: Mapping[str, tuple[str, str]] = field(repr=False)  # by server
    may_be_local: bool  # a stranger's submodule must not name a folder of this machine

    @classmethod
    def at(cls, url: str, settings: Settings) -> "Remote":
        """The repository at an address from the matrix."""
        return cls(public_address(url), settings, _logins_in(url), may_be_local=url.lower().startswith("file:"))

    def submodule(self, url: str) -> "Remote":
        """The repository at an address from this one's .gitmodules. Credentials go only to the server they are for."""
        if url.startswith(("./", "../")):
            url = _resolve(self.url, url)
        may_be_local = self.may_be_local and url.lower().startswith(("file:", "/"))
        return Remote(public_address(url), self.settings, {**_logins_in(url), **self.logins}, may_be_local)

    def fetch_rev(self, rev: str, folder: Path) -> str:
        """Fetch a tag, a branch or a commit, with its history and tags. Return its ref's name; "" for a commit."""
        ref = self._find_ref(rev, folder)
        if ref:
            self._fetch(folder, f"+{ref}:{FETCHED}")
        elif not (_COMMIT.fullmatch(rev) and self._fetch_commit(rev.lower(), folder)):
            raise UsageError(f"{self.url} has no tag, branch or commit {rev}", "correct its rev in the matrix")
        return ref

    def fetch_locked(self, commit: str, folder: Path) -> None:
        if not self._fetch_commit(commit, folder):
            raise KilnError(
                f"{self.url} does not have the commit {commit}",
                "have its owner push that commit or, if the history was rewritten, run gpukiln lock --upgrade",
            )

    def _find_ref(self, rev: str, folder: Path) -> str:
        """As in git, a tag goes before a branch of the same name. HEAD stands for the default branch."""
        candidates = [f"refs/tags/{rev}", f"refs/heads/{rev}", f"refs/heads/{rev.removeprefix('origin/')}", rev]
        listing = self._checked(self._run(folder, "ls-remote", "--symref", "--", self.url, *candidates))
        refs: dict[str, str] = {}
        for line in listing.splitlines():
            target, _, name = line.partition("\t")
            refs.setdefault(name, target.removeprefix("ref: ") if target.startswith("ref: ") else name)
        return next((refs[name] for name in candidates if name in refs), "")

    def _fetch_commit(self, commit: str, folder: Path) -> bool:
        """Whether the repository has it. A short hash, or an older server, calls for all its branches and tags."""
        if len(commit) == _WHOLE_COMMIT_DIGITS and not self._try_fetch(folder, f"{commit}:{FETCHED}").returncode:
            return True
        self._fetch(folder, "+refs/heads/*:refs/branches/*", "+refs/tags/*:refs/tags/*")
        return not self._run(folder, "update-ref", FETCHED, f"{commit}^{{commit}}").returncode

    def _fetch(self, folder: Path, *refspecs: str) -> None:
        self._checked(self._try_fetch(folder, *refspecs))

    def _try_fetch(self, folder: Path, *refspecs: str) -> process.Completed:
        return self._run(folder, "fetch", "--quiet", "--no-recurse-submodules", "--", self.url, *refspecs)

    def _checked(self, done: process.Completed) -> str:
        if not done.returncode:
            return done.stdout
        complaint = " ".join(done.stderr.strip().splitlines()[:_COMPLAINT_LINES])
        secrets = [password or user for user, password in self.logins.values()]
        fix = f"check the address, and that git ls-remote reaches it; or {NETWORK_FIX}"
        if certificates.is_distrust(complaint):
            fix = certificates.remedy(self.settings.environ)
        raise NetworkError(f"cannot fetch {self.url}: {masking.masked(complaint, secrets)}", fix)

    def _run(self, folder: Path, *arguments: str) -> process.Completed:
        env = certificates.client_env(self.settings, *_USERS_SETTINGS)
        env["GIT_TERMINAL_PROMPT"] = "0"
        env["GIT_ALLOW_PROTOCOL"] = f"{_PROTOCOLS}:file" if self.may_be_local else _PROTOCOLS
        config = list(_OUR_SETTINGS)
        server = _server_of(self.url)
        if login := self._login():
            env["GPUKILN_GIT_USER"], env["GPUKILN_GIT_PASSWORD"] = login
            config += ["credential.helper=", f"credential.{server}.helper={_HELPER}"]  # no helper is to store them
        options = [word for setting in config for word in ("-c", setting)]
        once = partial(run_git, [*options, "--git-dir=.", *arguments], folder, env)
        return retries.repeat(once, retries.complaint_of, self._pause_asked)

    def _login(self) -> tuple[str, str] | None:
        login = self.logins.get(_server_of(self.url))
        if not login and addresses.is_web(self.url) and "NETRC" in self.settings.environ:  # git reads only ~/.netrc
            return logins.find(self.url, self.settings.environ)
        return login

    def _pause_asked(self, complaint: str) -> float:
        if self.url.rstrip("/") not in complaint:  # git went to a mirror, by the user's insteadOf
            return 0
        login = self._login()
        refs = f"{self.url.rstrip('/')}/info/refs?service=git-upload-pack"
        return download.pause_asked(download.Source(refs, logins.header(login) if login else {}), self.settings)


def run_git(arguments: list[str], folder: Path, env: Mapping[str, str], stdin: str = "") -> process.Completed:
    try:
        return process.run(["git", *arguments], env=env, cwd=folder, stdin=stdin, check=False)
    except CommandError as error:
        raise UsageError(f"the matrix names a git repository: {error.message}", "install git") from None


def public_address(url: str) -> str:
    """The address as the lock, the log and messages have it: with no credentials."""
    try:
        _ = urlsplit(url).port  # fails if a / in a password has cut the host short
    except ValueError:
        raise UsageError(
            f"the address that ends in {url.rpartition('@')[2]} has no proper host and port",
            "correct it; in a password, write / as %2F, ? as %3F and # as %23",
        ) from None
    return addresses.public(url)


def _server_of(url: str) -> str:
    parts = urlsplit(addresses.public(url))
    return f"{parts.scheme}://{parts.netloc.lower()}"


def _logins_in(url: str) -> dict[str, tuple[str, str]]:
    if not addresses.is_web(url) or public_address(url) == url:
        return {}
    parts = urlsplit(url)
    return {_server_of(url): (unquote(parts.username or ""), unquote(parts.password or ""))}


def _resolve(base: str, relative: str) -> str:
    """Join as git does: the base counts as a folder, and in git@HOST:PATH the colon parts names too."""
    base = base.rstrip("/")
    separator = "/"
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == "..":
            base, separator, _ = base.rpartition("/" if "/" in base else ":")
    return f"{base}{separator}{relative}".rstrip("/")
