"""The one set of certificate authorities that every network client trusts.

Each client has settings of its own, and reads no other's. So the set is all that any of them names, with the
system's and Mozilla's, and every client is given that.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpukiln.core import condarc, files, holds, pip_config, process
from gpukiln.core.errors import CommandError
from gpukiln.core.settings import Settings

# The variables through which a client is given the bundle, and the others in which a user may name certificates.
_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_OTHER_VARIABLES = (
    "SSL_CERT_DIR",
    "GIT_SSL_CAPATH",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
    "AWS_CA_BUNDLE",
    "TWINE_CERT",
    "NODE_EXTRA_CA_CERTS",
)
# A Python from conda or uv may not know where the system keeps its own.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_NOT_PATHS = {"", "true", "false", "yes", "no", "on", "off", "1", "0", "none", "truststore", "<system>", "<false>"}
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_DISTRUST = re.compile(r"invalid peer certificate|certificate verif|SSL certificate problem", re.IGNORECASE)
_DER_START = b"\x30\x82"


def bundle(settings: Settings) -> Path:
    """A PEM file with the whole set. It has certificates alone, whatever else the user's files hold."""
    text = trusted(settings.environ)
    path = holds.hold(settings.home / "certificates" / f"{files.digest(text)[:16]}.pem", settings.home)
    files.write(path, text)
    return path


def client_env(settings: Settings, *prefixes: str) -> dict[str, str]:
    """`settings.host_env`, for a program that uses the network: uv, pip, py-rattler, git, curl or Python."""
    env = settings.host_env(*prefixes)
    env |= dict.fromkeys(_FILE_VARIABLES, str(bundle(settings)))
    env.pop("SSL_CERT_DIR", None)  # its certificates are in the bundle
    return env


def trusted(environ: Mapping[str, str]) -> str:
    """The whole set, as PEM text."""
    found: set[bytes] = set()
    for path in _standard_files():
        found |= _read(path)
    for _setting, path in _named(environ):
        found.update(filter(_is_certificate, _read(path) - found))
    return "".join(map(_as_pem, sorted(found)))


def is_distrust(complaint: str) -> bool:
    """Whether uv, py-rattler or git says that it does not trust a server's certificate."""
    return bool(_DISTRUST.search(complaint))


def remedy(environ: Mapping[str, str]) -> str:
    """What to do about a server whose certificate is not trusted. A setting that is of no use shows only here."""
    for setting, path in _named(environ):
        if not any(map(_is_certificate, _read(path))):
            return f"correct {setting}: no certificate can be read from {path}"
    return "set SSL_CERT_FILE to a file with the certificate of the authority that signed the server's, or the proxy's"


def _standard_files() -> list[Path]:
    import ssl

    import certifi

    openssl = ssl.get_default_verify_paths()
    paths = [Path(name) for name in (certifi.where(), openssl.cafile, *_SYSTEM_BUNDLES) if name]
    if openssl.capath:
        paths += Path(openssl.capath).glob("*.[0-9]")  # the only names that OpenSSL looks for
    return paths


def _named(environ: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """Each file or folder of certificates that the user names, after the setting that names it."""
    values = {name: environ.get(name, "") for name in (*_FILE_VARIABLES, *_OTHER_VARIABLES)}
    without_variable = {name: value for name, value in environ.items() if name != "PIP_CERT"}
    values["cert in pip's settings"] = pip_config.read(without_variable).get("cert", "")
    conda = condarc.read(environ)
    for key in ("ssl_verify", "verify_ssl", "cacert_path"):
        values[f"{key} in conda's settings"] = condarc.expand(conda.get(key, ""), environ)
    values |= _git_settings(environ)

    for setting, value in values.items():
        for name in value.split(os.pathsep) if setting == "SSL_CERT_DIR" else [value]:
            if name.strip().lower() not in _NOT_PATHS:
                yield setting, _path(name.strip(), environ)


def _git_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """http.sslCAInfo and its like, which GIT_SSL_CAINFO would otherwise put out of force."""
    env = {name: value for name, value in environ.items() if name.startswith(("GIT_CONFIG", "XDG_", "HOME", "PATH"))}
    command = ["git", "config", "--null", "--get-regexp", r"^http\.(.*\.)?sslca(info|path)$"]
    try:
        listing = process.run(command, env=env, cwd=Path("/"), check=False).stdout  # in no project's repository
    except CommandError:
        return {}
    values = {}
    for entry in listing.split("\0")[:-1]:
        key, _, value = entry.partition("\n")
        values[f"{key} in git's settings"] = value
    return values


def _path(name: str, environ: Mapping[str, str]) -> Path:
    if name.startswith("~/") and "HOME" in environ:
        return Path(environ["HOME"], name.removeprefix("~/"))
    return Path(name)


def _read(path: Path) -> set[bytes]:
    """The certificates in a file, or in a folder's files, each as base64. What cannot be read has none."""
    import base64

    found: set[bytes] = set()
    with suppress(OSError):
        if path.is_dir():
            for file in filter(Path.is_file, path.iterdir()):
                found |= _read(file)
            return found
        content = path.read_bytes()
        if content.startswith(_DER_START):
            return {base64.b64encode(content)}
        return {b"".join(block.split()) for block in _PEM.findall(content)}
    return found


@cache
def _is_certificate(encoded: bytes) -> bool:
    """For one damaged certificate, a client would refuse the whole bundle."""
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=_as_pem(encoded))
    except ssl.SSLError:
        return False
    return True


def _as_pem(encoded: bytes) -> str:
    lines = re.findall(r".{1,64}", encoded.decode())
    return "\n".join(["-----BEGIN CERTIFICATE-----", *lines, "-----END CERTIFICATE-----\n"])
