"""The proxy's own folder, which every build mounts, and the variables that lead a build's programs to it."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from gpukiln.core import process
from gpukiln.core.package_files import GUEST
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.guest.network import places
from gpukiln.toolchain import env_setup, envs, launchers

# The end of a build's PATH: the real curl and wget where they are mounted, and else their stand-ins.
_PROGRAM_FOLDERS = (f"{places.FETCHERS}/bin", f"{places.HOME}/bin")
_DETOURED = ("git://", "ssh://", "git@")  # how the addresses start that git would not take to a proxy

_PROXY = f"http://{places.HOST}:{places.PORT}"
_TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "NODE_EXTRA_CA_CERTS",
)
_AUTHORITY_EXTENSIONS = ("basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")


def with_variables(build_env: Mapping[str, str]) -> dict[str, str]:
    """Add ours to a build's variables. One that the matrix sets keeps its value."""
    env = dict.fromkeys(_TRUST_VARIABLES, places.AUTHORITY)
    env["GIT_CONFIG_SYSTEM"] = f"{places.HOME}/gitconfig"
    env["WGETRC"] = f"{places.HOME}/wgetrc"
    env |= dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"), _PROXY)
    path = ":".join([build_env["PATH"], *_PROGRAM_FOLDERS])
    return {**env, **build_env, "PATH": path}


def folder(base: Path, settings: Settings, reporter: Reporter) -> Path:
    """What is mounted at places.HOME. It is made once for a home, and `base` is the environment that runs it."""
    texts = _contents()

    def make(scratch: Path, _final: Path) -> None:
        for name, text in texts.items():
            launchers.write(scratch / name, text)
        env_setup.compile_modules(base, scratch.glob("guest/**/*.py"), settings)
        _make_authority(scratch, base, settings)

    return envs.ensure("proxy", [base.name, texts], make, settings, reporter)


def _contents() -> dict[str, str]:
    detours = "".join(f'[url "{places.DETOUR}{start}"]\ninsteadOf = {start}\n' for start in _DETOURED)
    texts = {
        _name(places.START): _launcher("start"),
        "bin/curl": _launcher("stand_in", "curl"),
        "bin/wget": _launcher("stand_in", "wget"),
        "gitconfig": f"{detours}[include]\npath = {places.GIT_RULES}\n",
        "wgetrc": f"https_proxy = {_PROXY}\nca_certificate = {places.AUTHORITY}\n",
    }
    for module in [GUEST / "__init__.py", GUEST / "container_paths.py", *sorted(GUEST.glob("network/*.py"))]:
        texts[f"guest/{module.relative_to(GUEST)}"] = module.read_text("utf-8")
    return texts


def _launcher(module: str, *arguments: str) -> str:
    return (
        f"#!{container_paths.BASE}/bin/python -IS\n"
        f"import sys\nsys.path.append({places.HOME!r})\n"
        f"from guest.network.{module} import main\nmain(*{arguments!r})\n"
    )


def _make_authority(scratch: Path, base: Path, settings: Settings) -> None:
    from gpukiln.guest.network import certificates  # which loads ssl, as most runs need not

    key = scratch / _name(places.AUTHORITY_KEY)
    command = [str(base / "bin/openssl"), *certificates.NEW_CERTIFICATE, "-subj", "/CN=gpukiln builds"]
    command += ["-out", _name(places.AUTHORITY), "-keyout", key.name]
    for extension in _AUTHORITY_EXTENSIONS:
        command += ["-addext", extension]
    process.run(command, env=settings.host_env(), cwd=scratch)
    key.chmod(0o644)  # a container's user may be anyone, and only containers with no network trust this key


def _name(path: str) -> str:
    return PurePosixPath(path).name
