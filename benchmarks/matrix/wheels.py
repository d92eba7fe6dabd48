"""The peers' wheels: cibuildwheel as it comes, and cibuildwheel with sccache and uv.

Both get gpukiln's image, Podman and toolchain, with pip, build and auditwheel in each Python as manylinux has them.
"""

import json
import sys
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.matrix.meter import Measure
from benchmarks.matrix.workload import NVCC, PLAIN, TIMEOUT, Member, Workload, expect, script
from gpukiln.build.jobs import Job
from gpukiln.core import files, process
from gpukiln.guest import container_paths
from gpukiln.model import Cell, facts, squeeze
from gpukiln.sources.project import name_of
from gpukiln.toolchain import envs, pypi
from gpukiln.toolchain.pins import WheelPin

_WHEELHOUSE, _SCRATCH, _UV = "/opt/peer/wheelhouse", "/opt/peer/scratch", "/opt/peer/uv"
_TORCH_AXIS = "/opt/peer/torch"  # has a folder for each Python
_LIBRARIES = "/opt/peer/lib"  # a manylinux image has libstdc++, which PyTorch needs, and gpukiln's image has none
_POINTER_TO_AXIS = f"import sys; sys.path.append('{_TORCH_AXIS}/%d.%d' % sys.version_info[:2])"
_NOT_GRAFTED = ("libcuda.so*", "libtorch*", "libc10*", "libibverbs*")


def prepare(work: Workload) -> None:
    """Give each member a wheelhouse with its build requirements at the versions that gpukiln uses, and no others."""
    _frontend(work)
    for member in work.members:
        for job in member.jobs:
            _fill_wheelhouse(work, job, work.place("wheelhouse", member.name))


def _fill_wheelhouse(work: Workload, job: Job, wheelhouse: Path) -> None:
    wants, locked = job.env_requests["wheel"], work.provisioner.lock
    pins = list(locked.wheels[wants["requires"]])
    if job.cell.torch:  # it and its dependencies are mounted
        (torch,) = (pin for pin in pins if pin.name == "torch")
        _write_torch_pointer(torch, _POINTER_TO_AXIS, wheelhouse)
        pins = [pin for pin in pins if pin.name in {*map(name_of, job.project.build_requires)} - {"torch"}]
    if "torch" in wants:
        _write_torch_pointer(locked.wheels[wants["torch"]][0], container_paths.TORCH, wheelhouse)

    downloads = work.kept / "wheelhouse"
    if missing := [f"{pin.name}=={pin.version}" for pin in pins if not (downloads / pin.file).exists()]:
        options = ["--no-deps", "--only-binary=:all:", f"--python-version={job.cell.pythons[0]}"]
        command = [sys.executable, "-m", "pip", "download", *options, f"--dest={downloads}", *missing]
        process.run(command, env=work.settings.host_env("PIP_"), log=work.log("prepare"))
    for pin in pins:
        files.copy(downloads / pin.file, wheelhouse / pin.file)


def stock(work: Workload, name: str = "stock-wheels", pythons: int | None = None) -> Measure:
    """One call for each member, which builds its Pythons in turn, each on all cores."""
    builds = [_call(work, name, member, member.cells[:pythons], tuned=False) for member in work.members]
    result = work.measure(lambda: [build() for build in builds])
    expect(work.place(name), "*.whl", sum(len(member.cells[:pythons]) for member in work.members))
    return result


def tuned(work: Workload) -> Measure:
    """Each member's first Python fills the compiler cache; then the others go side by side."""
    call = partial(_call, work, "tuned-wheels", tuned=True)
    first = [call(member, member.cells[:1]) for member in work.members]
    others = [call(member, [cell]) for member in work.members for cell in member.cells[1:]]
    result = work.measure(lambda: [process.in_parallel(wave, work.cores + 1) for wave in (first, others)])
    expect(work.place("tuned-wheels"), "*.whl", len(work.matrix.cells))
    return result


def _call(
    work: Workload, name: str, member: Member, cells: Sequence[Cell], *, tuned: bool
) -> partial[process.Completed]:
    """Write cibuildwheel's settings, and return the call that is timed."""
    cell, folder = cells[0], work.place(name, cells[0].id)
    env = work.plain_env(cell) | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": _WHEELHOUSE}
    mounts = member.mounts | {container_paths.REQUIRES: _frontend(work)}
    mounts[_WHEELHOUSE] = work.place("wheelhouse", member.name)
    for each, toolchain in zip(member.cells, member.toolchains, strict=True):
        if each.torch:
            mounts[f"{_TORCH_AXIS}/{each.pythons[0]}"] = toolchain.folders["requires"]
            mounts[f"{_LIBRARIES}/libstdc++.so.6"] = (toolchain.folders["base"] / "lib/libstdc++.so.6").resolve()
            env["LD_LIBRARY_PATH"] = _LIBRARIES
    launcher = "sccache " if tuned and not member.uses_cmake else ""
    mounts[f"{container_paths.CUDA_HOME}/bin/nvcc"] = script(folder / "nvcc", f'exec {launcher}{NVCC} "$@"')
    if tuned:
        from uv import find_uv_bin

        mounts[f"{_UV}/uv"] = Path(find_uv_bin())
        env |= sccache_env(member, work.cores, f"{PLAIN}/gcc", f"{PLAIN}/g++")
        env |= {"SCCACHE_DIR": f"{_SCRATCH}/sccache", "SCCACHE_SERVER_UDS": "/tmp/sccache.socket"}
        env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": _WHEELHOUSE, "UV_CACHE_DIR": "/tmp/uv"}
        env |= {"PATH": f"{_UV}:{env['PATH']}", "SKBUILD_BUILD_DIR": "/tmp/build"}
    options = work.options(mounts, {_SCRATCH: work.place(name, "scratch")}, env)
    files.write(folder / "cibuildwheel.toml", _settings(work, cells, options, "build[uv]" if tuned else "build"))
    command = [sys.executable, "-P", "-m", "cibuildwheel", "--platform=linux", f"--output-dir={work.place(name)}"]
    return partial(
        process.run,
        [*command, f"--config-file={folder}/cibuildwheel.toml"],
        env={**work.engine.env, "CIBW_CACHE_PATH": str(folder / "cache"), "NO_COLOR": "1"},
        cwd=work.rendered(cell) / "project",
        log=work.log(f"{name}-{cell.id}"),
        timeout=TIMEOUT,
    )


def sccache_env(member: Member, cores: int, gcc: str, gxx: str) -> dict[str, str]:
    """CMake takes a launcher. Any other build takes commands, and needs an nvcc that calls sccache."""
    if member.uses_cmake:
        launchers = {f"CMAKE_{language}_COMPILER_LAUNCHER": "sccache" for language in ("C", "CXX", "CUDA")}
        return launchers | {"CUDAFLAGS": f"--threads {cores}"}
    return {"CC": f"sccache {gcc}", "CXX": f"sccache {gxx}", "NVCCFLAGS": f"--threads {cores}"}


def _settings(work: Workload, cells: Sequence[Cell], options: list[str], frontend: str) -> str:
    platform = facts.PLATFORMS[cells[0].platform]
    sonames = sorted({*_NOT_GRAFTED, *(soname for row in facts.LIBRARIES for soname in row.sonames)})
    excluded = " ".join(f"--exclude '{soname}'" for soname in sonames)
    repair = f"python -m auditwheel repair --plat {platform.wheel_tag} {excluded} -w {{dest_dir}} {{wheel}}"
    config = ", ".join(f"{json.dumps(key)} = {json.dumps(value)}" for key, value in cells[0].package.config_settings)
    return f"""\
[tool.cibuildwheel]
build = {json.dumps([f"cp{squeeze(cell.pythons[0])}-manylinux_{platform.arch}" for cell in cells])}
archs = ["{platform.arch}"]
manylinux-{platform.arch}-image = "{work.engine.image}"
build-frontend = "{frontend}"
config-settings = {{ {config} }}
dependency-versions = "latest"
linux.repair-wheel-command = {json.dumps(repair)}
container-engine = {{ name = "{work.engine.name}", disable-host-mount = true, create-args = {json.dumps(options)} }}
"""


def _frontend(work: Workload) -> Path:
    """pip, build and auditwheel, with bytecode for each Python."""
    pythons = sorted({each.folders["python"] / "bin/python" for member in work.members for each in member.toolchains})
    settings, oldest = work.settings, work.matrix.cells[0].pythons[0]

    def make(scratch: Path, _: Path) -> None:
        pypi.install(pypi.resolve(["pip", "build", "auditwheel"], oldest, settings), scratch, pythons[0], settings)
        for python in pythons:
            process.run([python, "-I", "-m", "compileall", "-qq", scratch], env=settings.host_env(), check=False)

    return envs.ensure("benchmark-frontend", pythons, make, settings, work.provisioner.reporter)


def _write_torch_pointer(pin: WheelPin, line: str, wheelhouse: Path) -> None:
    """A wheel that points at the mounted PyTorch, which spares the peers gigabytes of unpacking in every build."""
    info = f"torch-{pin.version}.dist-info"
    with zipfile.ZipFile(wheelhouse / f"torch-{pin.version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch.pth", f"{line}\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {pin.version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in [*wheel.namelist(), f"{info}/RECORD"]))
