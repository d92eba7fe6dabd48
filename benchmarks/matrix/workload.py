"""What every contender builds: a private copy of part of a matrix, and the toolchains that it is locked to."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.matrix import meter
from gpukiln.build import budget, render
from gpukiln.build.container import build_env, engine
from gpukiln.build.jobs import Job
from gpukiln.build.planner import Planner
from gpukiln.cli.terminal import Terminal
from gpukiln.core import files
from gpukiln.core.errors import KilnError, UsageError
from gpukiln.core.progress import Reporter
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.matrix import load
from gpukiln.model import Cell, Matrix, facts
from gpukiln.toolchain import cuda_home, lock
from gpukiln.toolchain.provision import Provisioner, Toolchain

PLAIN = f"{container_paths.TOOLCHAIN}/{cuda_home.PLAIN}"
NVCC = f"{container_paths.TOOLCHAIN}/bin/nvcc"
TIMEOUT = 3 * 3600  # of any one command
_NOT_COPIED = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "*.so", "build", "dist")


@dataclass(frozen=True)
class Choice:
    """The part of the matrix to build. An empty field leaves that axis as the matrix has it."""

    cuda: str
    packages: Sequence[str] = ()
    pythons: Sequence[str] = ()
    sms: Sequence[str] = ()
    formats: Sequence[str] = ("wheel", "conda")


@dataclass(frozen=True)
class Member:
    name: str
    jobs: tuple[Job, ...]  # one for each Python, or one for all
    toolchains: tuple[Toolchain, ...]

    @property
    def cells(self) -> list[Cell]:
        return [job.cell for job in self.jobs]

    @property
    def uses_cmake(self) -> bool:
        return any(entry.name == "CMakeLists.txt" for entry in self.jobs[0].sources.entries)

    @property
    def mounts(self) -> dict[str, Path]:
        """The toolchain and every Python, without gpukiln's compiler wrappers."""
        found = {place: path for each in self.toolchains for place, path in each.mounts.items()}
        del found[container_paths.CODE]
        return found


@dataclass(frozen=True)
class Workload:
    folder: Path
    matrix: Matrix
    members: tuple[Member, ...]
    provisioner: Provisioner
    engine: engine.Engine
    cores: int

    @property
    def settings(self) -> Settings:
        return self.provisioner.settings

    @property
    def kept(self) -> Path:
        """Where the peers' downloads stay between runs."""
        return self.settings.home / "benchmark"

    @property
    def label(self) -> str:
        return f"gpukiln.benchmark={self.folder.name}"

    def rendered(self, cell: Cell) -> Path:
        """The folder with the cell's unpacked sdist and its recipe for stock conda-build."""
        return self.folder / "rendered" / cell.id

    def place(self, *names: str) -> Path:
        path = self.folder.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def log(self, name: str) -> Path:
        return self.place("logs") / f"{name}.log"

    def measure(self, work: Callable[[], object]) -> meter.Measure:
        return meter.measure(work, self.folder.name)

    def plain_env(self, cell: Cell) -> dict[str, str]:
        """The variables of a build in the container that calls the real compilers."""
        env = build_env.in_container(cell, self.matrix.source_date_epoch, self.cores)
        for name in ("DIST_EXTRA_CONFIG", "LD_LIBRARY_PATH", "LDSHARED", "LDCXXSHARED", "SKBUILD_BUILD_DIR"):
            env.pop(name, None)
        path = [f"{container_paths.CUDA_HOME}/bin", PLAIN, f"{container_paths.BASE}/bin", "/usr/bin"]
        return env | {"PATH": ":".join(path), "CC": "gcc", "CXX": "g++"}

    def options(self, read_only: Mapping[str, Path], writable: Mapping[str, Path], env: Mapping[str, str]) -> list[str]:
        variables = [f"--env={name}={value}" for name, value in env.items()]
        return [f"--label={self.label}", *self.engine.options(read_only, writable), *variables]


def front() -> tuple[Settings, Terminal]:
    """Every benchmark builds in the embedded Podman."""
    return Settings.from_environ({**os.environ, "GPUKILN_ENGINE": "embedded", "CI": ""}), Terminal(os.environ)


def narrow(document: Mapping[str, Any], choice: Choice) -> dict[str, Any]:
    """A matrix with one CUDA version and shared NCCL."""
    members = document["packages"]
    if unknown := [name for name in choice.packages if name not in members]:
        raise UsageError(f"the matrix has no package {unknown[0]}", f"choose among {', '.join(members)}")
    axes = {"cuda": [choice.cuda], "python": list(choice.pythons), "sm": list(choice.sms)}
    axes = {name: values for name, values in axes.items() if values}
    packages = {
        name: {key: value for key, value in members[name].items() if key not in (*axes, "nccl", "static_sm")}
        for name in choice.packages or members
    }
    if remote := [name for name, package in packages.items() if "path" not in package]:
        raise UsageError(f"{remote[0]} is not a folder, so it cannot be edited", "leave it out with --package")
    kept = {key: document[key] for key in ("schema", "sm", "python", "env") if key in document}
    return {**kept, **axes, "nccl": ["shared"], "formats": list(choice.formats), "packages": packages}


def read_matrix(file: Path) -> dict[str, Any]:
    """Every scalar stays text, or Python 3.10 would become 3.1."""
    document: dict[str, Any] = yaml.load(file.read_bytes(), yaml.BaseLoader)
    return document


def write_matrix(file: Path, document: Mapping[str, Any]) -> None:
    dumper = type("Dumper", (yaml.SafeDumper,), {"yaml_implicit_resolvers": {}})  # text goes out as it came in
    files.write(file, yaml.dump(dict(document), Dumper=dumper, sort_keys=False))


def make(file: Path, choice: Choice, folder: Path, settings: Settings, reporter: Reporter) -> Workload:
    """Copy the sources, install the toolchains and render the recipes. None of this is timed."""
    document, project = narrow(read_matrix(file), choice), folder / "project"
    for name, package in document["packages"].items():
        shutil.copytree(file.parent / package["path"], project / name, ignore=_NOT_COPIED)
        package["path"] = name
    write_matrix(project / "matrix.yaml", document)
    if file.with_suffix(".lock").is_file():
        files.copy(file.with_suffix(".lock"), project / "matrix.lock")
    matrix = load(project / "matrix.yaml")
    provisioner = Provisioner(lock.current(matrix, settings, reporter), settings, reporter)
    jobs = Planner(matrix, provisioner.lock, project / "dist", None, settings).jobs(matrix.cells)
    members = tuple(
        _member([job for job in jobs if job.cell.package.name == name], provisioner) for name in document["packages"]
    )
    _render_from_source(document, project, folder / "rendered", provisioner)
    folders, platform = members[0].toolchains[0].folders, facts.PLATFORMS[matrix.cells[0].platform]
    found = engine.find(engine.Needs(provisioner, folders["base"], platform, None, folder, lambda: folders["cuda"]))
    return Workload(folder, matrix, members, provisioner, found, budget.of_this_machine(None).compilers)


def script(path: Path, text: str) -> Path:
    files.write(path, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def expect(folder: Path, pattern: str, count: int) -> None:
    """A contender that made less than was asked has no time worth printing."""
    if (made := len(list(folder.glob(pattern)))) != count:
        raise KilnError(f"{folder} has {made} files like {pattern}, not {count}", "read the contender's log")


def _member(jobs: list[Job], provisioner: Provisioner) -> Member:
    for job in jobs:
        if "conda" in job.formats:
            provisioner.toolchain(job.cell, job.env_requests["conda"], None)
    toolchains = tuple(provisioner.toolchain(job.cell, job.env_requests["wheel"], None) for job in jobs)
    return Member(jobs[0].cell.package.name, tuple(jobs), toolchains)


def _render_from_source(document: Mapping[str, Any], project: Path, out: Path, provisioner: Provisioner) -> None:
    packages = {
        name: {**package, "conda": {**package.get("conda", {}), "from": "source"}}
        for name, package in document["packages"].items()
    }
    write_matrix(project / "from-source.yaml", {**document, "packages": packages})
    files.copy(project / "matrix.lock", project / "from-source.lock")
    matrix = load(project / "from-source.yaml")
    render.render(matrix, matrix, out, provisioner.settings, provisioner.reporter)
