"""Tiny wheels and conda packages that really install, and dist folders that list them. They hold no CUDA code.

    make_dist(tmp_path / "dist", Spec(), Spec(format="conda"), Spec(cuda="13.0", nccl="static"))

Each installs a module named after its package, with `VARIANT` and `PAYLOAD`. Equal specs give equal bytes.
"""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from dataclasses import dataclass

import zstandard

from gpukiln.core import files
from gpukiln.dist import index
from gpukiln.model import Cell, Package, facts, manifest, squeeze
from gpukiln.model.manifest import Artifact, Audit, CellRun, Manifest, TestRun
from gpukiln.model.sm import Sm, Targets


@dataclass(frozen=True)
class Spec:
    """One artifact. `package` is its key in the matrix and its module; `name` defaults to that."""

    package: str = "demo"
    format: str = "wheel"
    version: str = "1.0"
    cuda: str = "12.9"
    abi: str = "none"
    pythons: tuple = ("3.11", "3.12", "3.13", "3.14")  # for abi="cpython", give one
    nccl: str = "none"
    torch: str | None = None
    sass: tuple = ("80", "90")
    ptx: tuple = ("90",)
    name: str | None = None
    naming: str = "local"
    build_number: int = 0
    requires: tuple = ()  # Requires-Dist, or conda's depends
    payload: str = ""  # change it for other bytes under the same file name
    tested: bool = True  # with a passed GPU run
    build: str | None = None  # a conda package's build string
    platform: str = facts.DEFAULT_PLATFORM

    @property
    def cell(self):
        targets = Targets.of(map(Sm.parse, self.sass), map(Sm.parse, self.ptx))
        package = Package(self.package, abi=self.abi)
        return Cell(package, self.cuda, self.pythons, targets, self.nccl, self.torch, platform=self.platform)

    @property
    def module(self):
        source = f"VARIANT = {self.cell.variant!r}\nPAYLOAD = {self.payload!r}\n"
        return {f"{self.package.replace('-', '_')}/__init__.py": source.encode()}


def make_dist(dist, *specs):
    """Write the artifacts, a log for each cell, the manifest and the indexes."""
    artifacts = tuple(make_artifact(dist, spec) for spec in specs)
    cells = []
    for number, cell in enumerate({spec.cell.id: spec.cell for spec in specs}.values()):
        log = f"logs/{cell.id}.log"
        files.write(dist / log, f"building {cell.id}\n")
        stages = (("wheel", 7.0), ("audit", 1.0), ("conda", 2.0))
        started = 1.7e9 + 10 * number
        cells.append(CellRun(cell.id, "built", started=started, seconds=10.0, stages=stages, log=log, axes=cell.axes))
    return save(dist, Manifest(artifacts, tuple(cells)))


def save(dist, listing):
    """Write a manifest, such as one changed with dataclasses.replace, and its indexes."""
    manifest.write(dist, listing)
    index.write(dist, listing)
    return listing


def make_artifact(dist, spec):
    """Write one artifact at its place in `dist`, and return its manifest entry."""
    path, name, version, content = _wheel(spec) if spec.format == "wheel" else _conda(spec)
    files.write(dist / path, content)
    sha256 = hashlib.sha256(content).hexdigest()
    passed = TestRun(spec.pythons[0], "gpu", "passed", sha256, gpu="NVIDIA H100", sm=90, driver="580.65.06", passed=3)
    return Artifact(
        path=path,
        format=spec.format,
        sha256=sha256,
        size=len(content),
        name=name,
        version=version,
        cell=spec.cell.id,
        package=spec.package,
        fingerprint=files.digest(spec.cell.id, spec.version, spec.build_number, spec.payload),
        variant=spec.cell.variant,
        cuda=spec.cuda,
        pythons=spec.pythons,
        nccl=spec.nccl,
        audit=_audit(spec),
        torch=spec.torch,
        build_number=spec.build_number,
        tests=(passed,) if spec.tested else (),
        abi=spec.abi,
        platform=spec.platform,
        glibc=spec.cell.target.glibc,
    )


def _audit(spec):
    targets, major = spec.cell.targets, spec.cell.cuda_major
    by_sass = tuple(gpu for gpu in facts.CHIPS if any(sm.sass_runs_on(gpu) for sm in targets.sass))
    by_ptx = tuple(gpu for gpu in facts.CHIPS if gpu not in by_sass and any(sm.ptx_runs_on(gpu) for sm in targets.ptx))
    sizes = [(f"sm_{sm}", 1000 * sm.number) for sm in targets.sass] + [(f"compute_{sm}", 9000) for sm in targets.ptx]
    return Audit(
        ok=True,
        sass=tuple(map(str, targets.sass)),
        ptx=tuple(map(str, targets.ptx)),
        cuda_major=major,
        min_driver=facts.MAJORS[major].driver,
        ptx_driver=facts.RELEASES[spec.cuda].driver if targets.ptx else None,
        nccl=spec.nccl,
        bytes_per_sm=tuple(sizes),
        gpus_by_sass=by_sass,
        gpus_by_ptx=by_ptx,
        gpus_without=tuple(gpu for gpu in facts.CHIPS if gpu not in by_sass + by_ptx),
    )


def _wheel(spec):
    name, version = spec.name or spec.package, spec.version
    if spec.naming == "local":
        version += "+" + spec.cell.variant.replace("-", ".")
    elif spec.naming == "suffix":
        name += spec.cell.name_suffix
    oldest = spec.pythons[0].removesuffix("t")
    python = f"cp{squeeze(oldest)}"
    abi = {"cpython": f"{python}-cp{squeeze(spec.pythons[0])}", "abi3": f"{python}-abi3", "none": "py3-none"}[spec.abi]
    tag, stem = f"{abi}-{spec.cell.target.wheel_tag}", f"{name.replace('-', '_')}-{version}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", f"Requires-Python: >={oldest}"]
    wheel = ["Wheel-Version: 1.0", "Generator: gpukiln-tests", "Root-Is-Purelib: false", f"Tag: {tag}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in spec.requires]
    wheel += [f"Build: {spec.build_number}"] if spec.build_number else []
    members = spec.module | {f"{stem}.dist-info/METADATA": _lines(headers), f"{stem}.dist-info/WHEEL": _lines(wheel)}
    members |= spec.module  # which may have its own of those two
    record = [f"{path},sha256={_record_hash(data)},{len(data)}" for path, data in members.items()]
    members[f"{stem}.dist-info/RECORD"] = _lines([*record, f"{stem}.dist-info/RECORD,,"])
    build = f"-{spec.build_number}" if spec.build_number else ""
    return f"wheels/{spec.cell.variant}/{stem}{build}-{tag}.whl", name, version, _zip(members)


def _conda(spec):
    """With no `requires` it installs into an empty prefix. An abi3 or abi-none one follows CEP 20."""
    name = spec.name or spec.package
    build = spec.build or f"{spec.cell.id.removeprefix(spec.package + '-').replace('-', '_')}_{spec.build_number}"
    record = {"name": name, "version": spec.version, "build": build, "build_number": spec.build_number}
    record |= {"depends": list(spec.requires), "subdir": spec.cell.target.conda_subdir, "license": "Apache-2.0"}
    folder, info = f"lib/python{spec.pythons[0]}/site-packages", {}
    if spec.abi != "cpython":
        record["noarch"], folder = "python", "site-packages"
        info["link.json"] = {"noarch": {"type": "python"}, "package_metadata_version": 1}
    content = {f"{folder}/{path}": data for path, data in spec.module.items()}
    paths = [
        {"_path": path, "path_type": "hardlink", "sha256": hashlib.sha256(data).hexdigest(), "size_in_bytes": len(data)}
        for path, data in content.items()
    ]
    info |= {"index.json": record, "paths.json": {"paths": paths, "paths_version": 1}}
    stem = f"{name}-{spec.version}-{build}"
    members = {
        "metadata.json": b'{"conda_pkg_format_version": 2}',
        f"pkg-{stem}.tar.zst": _tar_zst(content),
        f"info-{stem}.tar.zst": _tar_zst({f"info/{path}": json.dumps(value).encode() for path, value in info.items()}),
    }
    return f"conda/{spec.cell.target.conda_subdir}/{stem}.conda", name, spec.version, _zip(members)


def _lines(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def _record_hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in members.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return buffer.getvalue()


def _tar_zst(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, data in members.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return zstandard.compress(buffer.getvalue())
