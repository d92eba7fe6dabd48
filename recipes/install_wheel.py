"""Unpack a wheel into a conda prefix. This needs no host environment, which is most of what conda-build costs.

usage: install_wheel.py WHEEL PREFIX PYTHON_FOLDER METADATA

PYTHON_FOLDER is lib/python3.12 or the like, and empty for a package that serves every Python (CEP 20).
"""

import base64
import configparser
import csv
import email
import hashlib
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath

PATCHELF = Path(sys.prefix, "bin/patchelf")
SITE = PurePosixPath("lib/python3/site-packages")  # every Python's is this deep in the prefix
LAUNCHER = b"""#!/bin/sh\n'''exec' "$(dirname -- "$(readlink -f -- "$0")")/python" "$0" "$@"\n' '''\n"""


def main(wheel: str, prefix: str, python_folder: str, metadata: str) -> None:
    described = Path(metadata).read_bytes()
    fields = email.message_from_bytes(described)
    info = SITE / f"{re.sub(r'[-_.]+', '_', fields['Name']).lower()}-{fields['Version']}.dist-info"
    with zipfile.ZipFile(wheel) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        contents = {destination(member.filename, info): archive.read(member) for member in members}
        executable = {destination(member.filename, info) for member in members if member.external_attr >> 16 & 0o100}
    contents |= {info / "METADATA": described, info / "INSTALLER": b"conda\n"}
    contents |= entry_points(contents.get(info / "entry_points.txt", b"").decode())
    del contents[info / "RECORD"]

    def on_disk(path: PurePosixPath) -> Path:
        inside = path.is_relative_to(SITE)
        return Path(prefix, python_folder, "site-packages", path.relative_to(SITE)) if inside else Path(prefix, path)

    rows = []
    for path, data in sorted(contents.items()):
        script = path.parts[0] == "bin"
        file = on_disk(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(re.sub(rb"\A#!pythonw?\r?\n", LAUNCHER, data) if script else data)
        file.chmod(0o755 if script or path in executable else 0o644)
        if data.startswith(b"\x7fELF"):
            point_at_prefix(file, path.parent)
        sha256 = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest()).rstrip(b"=").decode()
        rows.append([os.path.relpath(path, SITE), f"sha256={sha256}", file.stat().st_size])
    with on_disk(info / "RECORD").open("w", encoding="utf-8") as record:
        csv.writer(record, lineterminator="\n").writerows([*rows, [f"{info.name}/RECORD", "", ""]])


def destination(name: str, info: PurePosixPath) -> PurePosixPath:
    """Where a member of the wheel belongs, from the prefix."""
    top, *rest = PurePosixPath(name).parts
    if top.endswith(".dist-info"):
        return info.joinpath(*rest)
    if top.endswith(".data") and len(rest) > 1:
        headers = PurePosixPath("include", info.name.partition("-")[0])
        schemes = {"scripts": PurePosixPath("bin"), "data": PurePosixPath(), "headers": headers}
        return schemes.get(rest[0], SITE).joinpath(*rest[1:])
    return SITE / name


def entry_points(text: str) -> dict[PurePosixPath, bytes]:
    groups = configparser.ConfigParser(delimiters="=", interpolation=None)
    groups.optionxform = str  # type: ignore[assignment,method-assign]
    groups.read_string(text)
    scripts = {}
    for group in {"console_scripts", "gui_scripts"} & set(groups):
        for name, target in groups[group].items():
            module, _, function = (part.strip() for part in target.partition("[")[0].partition(":"))
            code = f"import sys\nfrom {module} import {function.partition('.')[0]}\nsys.exit({function}())\n"
            scripts[PurePosixPath("bin", name)] = LAUNCHER + code.encode()
    return scripts


def point_at_prefix(file: Path, folder: PurePosixPath) -> None:
    """Swap the RPATHs to NVIDIA's wheels, and any absolute one, for the prefix's lib."""
    old = subprocess.run([PATCHELF, "--print-rpath", file], capture_output=True, text=True, check=False)
    if old.returncode:
        return  # an object file or a cubin
    kept = [entry for entry in old.stdout.strip().split(":") if "ORIGIN" in entry and "/nvidia/" not in entry]
    rpath = ":".join(dict.fromkeys([*kept, f"$ORIGIN/{os.path.relpath('lib', folder)}"]))
    subprocess.run([PATCHELF, "--force-rpath", "--set-rpath", rpath, file], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
