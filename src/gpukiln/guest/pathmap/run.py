"""The part of an engine's `run` that gpukiln uses, done by pathmap in a copy of the image's files.

This file is copied to a folder beside pathmap and those files, and stands alone on the standard library.
"""

import argparse
import csv
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOTS = "GPUKILN_ROOTS"  # the variable that names the folder for the copies
PROGRAM = "pathmap"
IMAGE = "image"

_LOADER = "lib64/ld-linux-x86-64.so.2"
_ENGINES_VARIABLES = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "HOSTNAME": "gpukiln"}
_HOSTS_FOLDERS = ("/proc", "/sys", "/dev/pts")
_HOSTS_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")
_DEVICE_LINKS = {"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}
_AFTER_SIGNAL = 128  # plus its number, as an exit status


def main(words: list[str]) -> int:
    options = _parse(words)
    signal.signal(signal.SIGINT, lambda *_: None)  # a terminal sends it to the command too
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(_AFTER_SIGNAL + received))

    here = Path(__file__).parent
    roots = Path(os.environ[ROOTS])
    roots.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=roots, ignore_cleanup_errors=True) as private:
        root = Path(private, "root").resolve()
        _make_root(here / IMAGE, root)
        mounts = _mounts(options.mount, root)
        (root / options.workdir.lstrip("/")).mkdir(parents=True, exist_ok=True)
        command = [here / PROGRAM, root, here / IMAGE / _LOADER, options.workdir, *mounts, "--", *options.command]
        status = subprocess.call(command, env=_environment(options))
    return _AFTER_SIGNAL - status if status < 0 else status


def _parse(words: list[str]) -> argparse.Namespace:
    """The options that are not named here only limit or label a container."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--version", action="version", version=PROGRAM)
    run = parser.add_subparsers(required=True).add_parser("run", allow_abbrev=False)
    run.add_argument("--mount", action="append", default=[])
    run.add_argument("--env", action="append", default=[])
    run.add_argument("--workdir", default="/")
    run.add_argument("--tty", action="store_true")
    run.add_argument("image")
    run.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_known_args(words)[0]


def _make_root(image: Path, root: Path) -> None:
    subprocess.check_call([Path(sys.executable).with_name("cp"), "-a", image, root])
    (root / "dev/shm").mkdir(parents=True)
    for name, target in _DEVICE_LINKS.items():
        (root / "dev" / name).symlink_to(f"/proc/self/{target}")
    # A build that asks for its user's name gets the one that it has in a container.
    (root / "etc/passwd").write_text(f"root:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n")
    (root / "etc/group").write_text(f"root:x:{os.getgid()}:\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost gpukiln\n")


def _mounts(options: list[str], root: Path) -> list[str]:
    """pathmap's arguments for these --mount options. Each place is made in `root`, so that its folder lists it."""
    mounts = [("--writable", path, path) for path in _HOSTS_FOLDERS + _HOSTS_DEVICES]
    for fields in csv.reader(options):
        values = dict(field.split("=", 1) for field in fields if "=" in field)
        access = "--read-only" if "readonly" in fields else "--writable"
        mounts.append((access, values["target"], os.path.realpath(values["source"], strict=True)))
    for _, place, _ in mounts:
        (root / place.lstrip("/")).mkdir(parents=True, exist_ok=True)
    return [word for mount in mounts for word in mount]


def _environment(options: argparse.Namespace) -> dict[str, str]:
    env = dict(_ENGINES_VARIABLES)
    if options.tty:
        env["TERM"] = "xterm"
    for option in options.env:
        name, has_value, value = option.partition("=")
        if has_value:
            env[name] = value
        elif name in os.environ:
            env[name] = os.environ[name]
    return env


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
