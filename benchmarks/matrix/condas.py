"""The peers' conda packages: compiled by conda-build as it comes, or by rattler-build with sccache, or repacked wheels.

All start from the recipe that `gpukiln render` writes, and run on the host with warm package caches and no tests.
"""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from benchmarks.matrix.meter import Measure
from benchmarks.matrix.wheels import sccache_env
from benchmarks.matrix.workload import TIMEOUT, Member, Workload, expect
from gpukiln.build.jobs import Job
from gpukiln.core import files, process
from gpukiln.model import squeeze
from gpukiln.toolchain import conda_packages, envs
from gpukiln.toolchain.channels import channel_url
from gpukiln.toolchain.requirements import HELPER_PYTHON

Recipe = dict[str, Any]

_NVCC_THROUGH_SCCACHE = """\
mkdir launcher && printf '#!/bin/sh\\nexec sccache %s "$@"\\n' "$BUILD_PREFIX/bin/nvcc" >launcher/nvcc
chmod +x launcher/nvcc && export PATH=$PWD/launcher:$PATH && unset CUDA_HOME CUDA_PATH
"""
_RATTLER_SCRIPT = """\
export CUDA_HOME=$BUILD_PREFIX NCCL_HOME=$PREFIX MAX_JOBS=$CPU_COUNT SKBUILD_BUILD_DIR=$SRC_DIR/build
unset CMAKE_GENERATOR
source "$RECIPE_DIR/cell.sh"
{sccache}
"$PYTHON" -m pip install --no-deps --no-build-isolation --no-compile "${{BUILD_FLAGS[@]}}" ./project
"""


def prepare(work: Workload) -> None:
    """Fill both tools' package caches, once for each distinct environment."""
    log = work.log("prepare")
    for member in work.members:
        for job in member.jobs:
            recipe = _recipe(work, job)
            for specs in (recipe["requirements"][section] for section in ("build", "host")):
                if not (done := work.kept / "warm" / files.digest("conda", specs)).exists():
                    create = [str(_conda_build(work).with_name("conda")), "create", "--yes", "--download-only"]
                    where = [f"--prefix={work.folder}/unused", "--override-channels", f"--channel={_channel(work)}"]
                    process.run([*create, *where, *specs], env=_env(work), log=log)
                    files.write(done, "")
            if not (done := work.kept / "warm" / files.digest("rattler", recipe["requirements"])).exists():
                _rattler_call(work, "prepare", member, job, "true")()
                files.write(done, "")
    process.run([_conda_build(work), "--version"], env=_env(work), log=log)  # which also writes its bytecode


def stock(work: Workload) -> Measure:
    """One call for all recipes, which builds them in turn, each on all cores."""
    out, recipes = work.place("stock-conda"), []
    for job in (job for member in work.members for job in member.jobs):
        recipes.append(shutil.copytree(work.rendered(job.cell) / "recipe", out / job.cell.id))
        files.write(recipes[-1] / "meta.yaml", yaml.safe_dump(_recipe(work, job), sort_keys=False))
    options = ["--no-test", "--no-anaconda-upload", "--override-channels", f"--channel={_channel(work)}"]
    places = [f"--croot={out}/croot", f"--output-folder={out}/channel", "--package-format=conda"]
    command: process.Args = [_conda_build(work), *options, *places, *recipes]
    log, timeout = work.log("stock-conda"), TIMEOUT * len(work.members)
    result = work.measure(lambda: process.run(command, env=_env(work), cwd=out, log=log, timeout=timeout))
    expect(out, "channel/*/*.conda", len(work.matrix.cells))
    return result


def tuned(work: Workload) -> Measure:
    """Members go side by side. A member's Pythons take turns in one folder, for sccache needs the same paths."""
    out = work.place("tuned-conda")
    server = {"SCCACHE_DIR": f"{out}/sccache", "SCCACHE_SERVER_UDS": f"{out}/socket", "SCCACHE_IDLE_TIMEOUT": "600"}
    base, sccache = work.members[0].toolchains[0].folders["base"], work.place("tuned-conda", "bin") / "sccache"
    shutil.copy(base / "bin/sccache", sccache)  # the meter knows the server by its path
    (out / "lib").symlink_to(base / "lib")
    control = partial(process.run, env=_env(work) | server, cwd=out, log=work.log("tuned-conda-sccache"), timeout=60)

    def calls(member: Member) -> list[partial[process.Completed]]:
        env = server | sccache_env(member, work.cores, "$CC", "$CXX") | {"PATH": f"$PATH:{out}/bin"}
        lines = "".join(f'export {name}="{value}"\n' for name, value in env.items())
        text = _RATTLER_SCRIPT.format(sccache=lines + ("" if member.uses_cmake else _NVCC_THROUGH_SCCACHE))
        return [_rattler_call(work, "tuned-conda", member, job, text) for job in member.jobs]

    queues = [partial(_in_turn, calls(member)) for member in work.members]

    def build() -> None:
        control([sccache, "--start-server"])
        process.in_parallel(queues, work.cores + 1)

    try:
        result = work.measure(build)
    finally:
        control([sccache, "--stop-server"], check=False)
    expect(out, "*/output/*/*.conda", len(work.matrix.cells))
    return result


def repacked(work: Workload) -> Measure:
    """rattler-build installs the tuned peer's wheels, with no compiler and only Python as the host, side by side."""
    calls = []
    for member in work.members:
        for job in member.jobs:
            python = f"cp{squeeze(job.cell.pythons[0])}" if len(member.jobs) > 1 else "*"
            wheel = files.only(work.place("tuned-wheels"), f"*{member.name}-*-{python}-*.whl", "the tuned peer")
            text = f'"$PYTHON" -m pip install --no-deps --no-compile {shlex.quote(str(wheel))}'
            calls.append(_rattler_call(work, f"repacked-conda/{job.cell.id}", member, job, text, compiles=False))
    result = work.measure(lambda: process.in_parallel(calls, work.cores + 1))
    expect(work.place("repacked-conda"), "*/*/output/*/*.conda", len(work.matrix.cells))
    return result


def pinned(specs: Sequence[str], locked: Mapping[str, str]) -> list[str]:
    """`specs` with the compilers at the versions in `locked`, which has gpukiln's toolchain by package name."""

    def pin(spec: str) -> str:
        name = spec.split()[0]
        version = locked.get(name.replace("_", "_impl_", 1) if name.startswith(("gcc_", "gxx_")) else f"{name}-impl")
        return f"{name} {version}.*" if version else spec

    return [pin(spec) for spec in specs]


def _recipe(work: Workload, job: Job) -> Recipe:
    folder = work.rendered(job.cell)
    recipe: Recipe = yaml.safe_load((folder / "recipe/meta.yaml").read_bytes())
    locked = {pin.name: pin.version for pin in work.provisioner.lock.conda[job.env_requests["wheel"]["cuda"]]}
    recipe["requirements"]["build"] = pinned(recipe["requirements"]["build"], locked)
    recipe["source"]["path"] = str(folder / "project")
    recipe["build"].pop("script_env", None)
    return recipe


def _rattler_call(
    work: Workload, name: str, member: Member, job: Job, text: str, *, compiles: bool = True
) -> partial[process.Completed]:
    old, folder = _recipe(work, job), work.place(name, member.name, job.cell.id)
    recipe = {
        "package": old["package"],
        "source": {"path": old["source"]["path"], "target_directory": "project", "use_gitignore": False},
        "build": {
            "string": old["build"]["string"],
            "python": {"version_independent": job.cell.package.abi != "cpython"},
        },
        "requirements": old["requirements"] | {"host": [*old["requirements"]["host"], "pip"]},
    }
    if not compiles:
        del recipe["source"]
        host = [f"python {job.cell.pythons[0]}.*", "pip"]
        recipe["requirements"] = {"host": host, "run": old["requirements"]["run"]}
    files.write(folder / "recipe.yaml", yaml.safe_dump(recipe, sort_keys=False))
    files.write(folder / "build.sh", text)
    files.copy(work.rendered(job.cell) / "recipe/cell.sh", folder / "cell.sh")
    tool = envs.host_env("rattler-build", ["rattler-build"], work.settings, work.provisioner.reporter)
    options = ["--no-build-id", "--test=skip", "--package-format=conda:10", "--log-style=plain", "--color=never"]
    places = [f"--recipe={folder}", f"--output-dir={folder.parent}/output", f"--channel={_channel(work)}"]
    env = _env(work) | {"PATH": f"{tool}/bin:/usr/bin:/bin"}
    log = work.log(f"{name.partition('/')[0]}-{job.cell.id}")
    command = [f"{tool}/bin/rattler-build", "build", *options, *places]
    return partial(process.run, command, env=env, cwd=folder, log=log, timeout=TIMEOUT)


def _in_turn(calls: Sequence[partial[process.Completed]]) -> None:
    for call in calls:
        call()


def _conda_build(work: Workload) -> Path:
    specs = ["conda-build >=25.1", f"python {HELPER_PYTHON}.*"]
    return envs.host_env("stock-conda-build", specs, work.settings, work.provisioner.reporter) / "bin/conda-build"


def _channel(work: Workload) -> str:
    return channel_url(conda_packages.CHANNEL, work.settings)


def _env(work: Workload) -> dict[str, str]:
    return work.settings.host_env() | {
        "PATH": f"{_conda_build(work).parent}:/usr/bin:/bin",
        "HOME": str(work.kept),
        "CPU_COUNT": str(work.cores),
        "CONDA_PKGS_DIRS": str(work.kept / "conda"),
        "CONDA_LOCAL_REPODATA_TTL": str(365 * 24 * 3600),
        "RATTLER_CACHE_DIR": str(work.kept / "rattler"),
    }
