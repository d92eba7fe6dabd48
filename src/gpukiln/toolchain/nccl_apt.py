"""Downloading NCCL's package from a Debian mirror, with apt's state in a private folder."""

import os
import re
from functools import partial
from pathlib import Path

from gpukiln.core import certificates, download, files, holds, process, retries
from gpukiln.core.errors import UnavailableError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.model import NcclSource, facts

_FILE_NAME = "nccl.deb"
_APT_BUNDLE = "Acquire::https::CaInfo"
_DEBIAN_MIRROR = re.compile(r"'(\S+/debian)/dists/")  # in the output of apt-get update --print-uris


def fetch(source: NcclSource, sha256: str | None, settings: Settings, reporter: Reporter) -> tuple[str, Path]:
    """The package's sha256 and its local copy. If `sha256` is given, the package must have it."""
    if sha256:
        path = download.location(_FILE_NAME, sha256, settings)
        if path.is_file():
            return sha256, path
    reporter.progress("static NCCL", f"fetching {source.apt} through apt")
    try:
        return _download(source, sha256, settings)
    finally:
        reporter.progress("static NCCL", None)


def _download(source: NcclSource, expected: str | None, settings: Settings) -> tuple[str, Path]:
    mirror = _mirror(settings)
    arch = facts.PLATFORMS[source.platform].debian_arch
    options = f"arch={arch}"
    if expected:
        options += " trusted=yes"  # the hash vouches for the file, so the suite's key is not needed
    with holds.scratch_folder(settings.home) as state:
        apt_get = _private_apt(state, f"deb [{options}] {mirror} {source.suite} {source.component}")
        apt_get += [f"-oAPT::Architecture={arch}", *_certificate_options(state, settings)]
        _run([*apt_get, "update"], state, settings)
        _run([*apt_get, "download", "--", source.apt or ""], state, settings)

        package = files.only(state, "*.deb", "apt-get")
        sha256 = files.sha256_file(package)
        if expected:
            download.check_hash(package.name, expected, sha256)
        path = download.location(_FILE_NAME, sha256, settings)
        files.copy(package, path)
    return sha256, path


def _private_apt(state: Path, source_line: str) -> list[str]:
    """Prepare the folder `state`, and return an apt-get command that works there and knows only this one source."""
    (state / "lists/partial").mkdir(parents=True)
    (state / "sources.list").write_text(f"{source_line}\n")
    return [
        "apt-get",
        f"-oDir::Etc::SourceList={state}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::State::Status={os.devnull}",
        f"-oDir::Cache={state}",
        "-oAcquire::Languages=none",
        "-oAPT::Update::Error-Mode=any",
        "-oDebug::NoLocking=true",
    ]


def _certificate_options(state: Path, settings: Settings) -> list[str]:
    """Give apt the bundle, unless its own settings name certificates."""
    if process.run(["apt-config", "shell", "FILE", _APT_BUNDLE], env=settings.host_env()).stdout:
        return []
    files.copy(certificates.bundle(settings), state / "bundle.pem")  # apt may download as another user
    return [f"-o{_APT_BUNDLE}={state}/bundle.pem"]


def _run(command: list[str], state: Path, settings: Settings) -> None:
    once = partial(process.run, command, env=settings.host_env(), cwd=state, check=False)
    done = retries.repeat(once, retries.complaint_of, partial(download.pause_asked_in, settings=settings))
    process.raise_if_failed("apt-get", done)


def _mirror(settings: Settings) -> str:
    """GPUKILN_DEBIAN_MIRROR, or else the Debian mirror that this machine's apt uses."""
    if chosen := settings.environ.get("GPUKILN_DEBIAN_MIRROR", "").strip():
        return chosen
    uris = process.run(["apt-get", "update", "--print-uris"], env=settings.host_env()).stdout
    if match := _DEBIAN_MIRROR.search(uris):
        return match[1]
    raise UnavailableError("this machine's apt has no Debian mirror; set GPUKILN_DEBIAN_MIRROR to one")
