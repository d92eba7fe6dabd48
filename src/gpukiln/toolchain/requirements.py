"""What a build needs from conda-forge and PyPI, as a pure function of the cell and its project."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.requirements import Requirement

from gpukiln.model import Cell, Format, facts, torch_builds
from gpukiln.sources.project import Project, members_among, name_of
from gpukiln.toolchain import cross_toolkit, cuda_home, emulation, envs, nvidia_wheels, system_packages, tools

Role = Literal[
    "base",
    "cuda",
    "python",
    "requires",
    "torch",
    "nvidia",
    "nccl",
    "nvprune",
    "system",
    "tools",
    "fetchers",
    "conda-build",
    # Only in a cross-build:
    "toolkit",
    "emulator",
    "runtime",
    "native-python",
]

HELPER_PYTHON = "3.12"
# The others hold programs for the build machine.
_FOR_THE_TARGET: set[Role] = {"python", "requires", "torch", "nvidia", "nccl", "system", "toolkit", "runtime"}
_TORCH_HEADERS = {"cublas", "cusolver", "cusparse"}  # ATen includes these, whatever the extension itself uses
_SHELL_TOOLS = ("bash", "coreutils", "diffutils", "findutils", "gawk", "git", "grep", "gzip", "sed", "tar", "which")
# No build runs sccache. It stays because a lock's specs must not change, and the benchmark's tuned peer uses it.
_BUILD_TOOLS = ("cmake", "make", "ninja", "patchelf", "pkg-config", "sccache")
_OPTIONAL_CUDA_PARTS = ("cuda-nvtx-dev?", "cuda-profiler-api?")


@dataclass(frozen=True)
class EnvRequest:
    """One environment to lock: conda packages, or with `python` the wheels for that Python."""

    specs: tuple[str, ...]
    python: str | None = None
    deps: bool = True
    label: str = field(default="", compare=False)
    platform: str = facts.DEFAULT_PLATFORM  # that its binaries are for


PODMAN = EnvRequest(("podman", "runc"), label="podman")
_FETCHERS = EnvRequest(("curl", "wget"), label="fetchers")
_CONDA_BUILD = EnvRequest(("conda-build >=25.1", f"python {HELPER_PYTHON}.*"), label="conda-build")


def in_lock_order(requests: Iterable[EnvRequest]) -> list[EnvRequest]:
    return sorted(requests, key=lambda request: (request.label, request.specs, request.platform))


def purposes(cell: Cell) -> tuple[Format, ...]:
    """The formats that a cell is built into.

    The wheel is built even if only the conda package is wanted, which takes its metadata from it.
    """
    if "conda" in cell.formats:
        return ("wheel", "conda")
    return ("wheel",)


def compiles_for_conda(cell: Cell) -> bool:
    """Whether conda-build compiles the package itself. A classic extension must be built against conda's PyTorch."""
    return cell.package.conda.origin == "source" or cell.torch is not None


def env_requests(
    cell: Cell, project: Project, members: Mapping[str, Project], purpose: Format
) -> dict[Role, EnvRequest]:
    """The environments in which `cell` is built into this format, by the role that each plays."""
    requests = _requests(cell, project, members, purpose)
    if cell.target.is_cross_built:
        for role in _FOR_THE_TARGET & requests.keys():
            label = requests[role].label + cell.target.suffix
            requests[role] = replace(requests[role], label=label, platform=cell.platform)
    return requests


def _requests(cell: Cell, project: Project, members: Mapping[str, Project], purpose: Format) -> dict[Role, EnvRequest]:
    requests: dict[Role, EnvRequest] = {"base": _base(facts.BUILD_PLATFORM)}
    if cell.package.system_libraries:
        requests["system"] = EnvRequest(system_packages.specs(cell), label="system")
    if purpose == "conda":
        requests["conda-build"] = _CONDA_BUILD
        if not compiles_for_conda(cell):
            return requests
    requests["cuda"] = _cuda(cell)
    if cell.target.is_cross_built:
        requests |= _for_cross_building(cell)
    if wheels := nvidia_wheels.requirements(cell.package.libraries, cell.cuda):
        requests["nvidia"] = EnvRequest(wheels, python=HELPER_PYTHON, deps=False, label=f"nvidia-cu{cell.cuda_major}")
    if cell.package.tools:
        requests["tools"] = EnvRequest(tools.specs(cell.package.tools, cell.target), label="tools")
    if cell.package.downloads:
        requests["fetchers"] = _FETCHERS
    if cell.nccl == "shared":
        requests["nccl"] = _shared_nccl(cell, project)
    if cell.nccl == "static":
        requests["nvprune"] = EnvRequest((f"cuda-nvprune {cell.cuda_major}.*",), label="nvprune")
    return requests | _python_wants(cell, project, members, purpose)


def _base(platform: facts.Platform) -> EnvRequest:
    specs = (
        *_SHELL_TOOLS,
        *_BUILD_TOOLS,
        f"python {HELPER_PYTHON}.*",
        f"sysroot_{platform.conda_subdir} {platform.glibc}.*",
    )
    return EnvRequest(specs, label="base")


def _libraries(cell: Cell) -> set[str]:
    libraries = set(cell.package.libraries)
    if cell.torch:
        libraries |= _TORCH_HEADERS
    return libraries


def _cuda(cell: Cell) -> EnvRequest:
    libraries = _libraries(cell)
    if cell.target.is_cross_built:
        libraries = {name for name in libraries if not facts.runtime_libraries([name], cell.cuda_major)}
    specs = cuda_home.toolchain_specs(cell.cuda, cell.release.gcc, libraries, cell.target)
    return EnvRequest((*specs, *_OPTIONAL_CUDA_PARTS), label=f"cuda-{cell.cuda_key}")


def _for_cross_building(cell: Cell) -> dict[Role, EnvRequest]:
    """The target's CUDA libraries, what runs its programs, and a native twin of its Python to install wheels with."""
    python = cell.pythons[0]
    toolkit = cross_toolkit.requirements(_libraries(cell), cell.cuda)
    return {
        "toolkit": EnvRequest(toolkit, python=HELPER_PYTHON, label=f"toolkit-{cell.cuda}"),
        "emulator": EnvRequest(emulation.specs(cell.target), label=f"emulator{cell.target.suffix}"),
        "runtime": EnvRequest(emulation.RUNTIME_SPECS, label="runtime"),
        "native-python": EnvRequest(tuple(envs.python_specs(python)), label=f"python-{python}"),
    }


def _shared_nccl(cell: Cell, project: Project) -> EnvRequest:
    """The usual NCCL, unless every PyTorch that the wheel allows pins an older one. It needs what it is built with."""
    library = facts.library("nccl", cell.cuda_major)
    assert library.release
    lines = [*project.requires, *cell.package.run_requires]
    on_torch = [Requirement(line) for line in lines if name_of(line) == "torch"]
    if cell.torch:
        on_torch.append(Requirement(f"torch=={cell.torch}.*"))
    pinned = [build.pins.get(library.wheel, library.release) for build in torch_builds.claimed(on_torch, cell.cuda)]
    newest_pinned = max(pinned, key=facts.version_key, default=library.release)
    version = min(library.release, newest_pinned, key=facts.version_key)
    label = f"nccl-cu{cell.cuda_major}"
    return EnvRequest((f"{library.wheel}=={version}",), python=HELPER_PYTHON, deps=False, label=label)


def _python_wants(
    cell: Cell, project: Project, members: Mapping[str, Project], purpose: Format
) -> dict[Role, EnvRequest]:
    """The interpreter, the build requirements and PyTorch, which may come with either of them or by itself."""
    python = cell.pythons[0]
    declared = (*project.build_requires, *cell.package.build_requires)
    conda_specs = envs.python_specs(python)
    wheel_specs = _build_requirements(declared, project, members)
    declared_torch = [Requirement(line) for line in declared if name_of(line) == "torch"]

    requests: dict[Role, EnvRequest] = {}
    if cell.torch and cell.own_index_cuda and purpose == "wheel":
        build = torch_builds.Build(cell.torch, cell.torch_builds(cell.torch).patch, cell.own_index_cuda, on_pypi=False)
        wheel_specs |= {f"torch=={build.version}", "numpy"}
    elif cell.torch and (purpose == "conda" or not cell.has_torch_on_pypi):
        conda_specs += [f"pytorch {cell.torch}.* cuda*", f"cuda-version {cell.cuda}.*"]
    elif cell.torch:
        wheel_specs |= {f"torch=={cell.torch}.*", "numpy"}
    elif declared_torch:
        torch = _oldest_torch(declared_torch, cell.target)
        requests["torch"] = EnvRequest((torch,), python=python, deps=False, label="torch")
    requests["python"] = EnvRequest(tuple(conda_specs), label=f"python-{python}")
    requests["requires"] = EnvRequest(tuple(sorted(wheel_specs)), python=python, label=f"requires-{python}")
    return requests


def _build_requirements(declared: Sequence[str], project: Project, members: Mapping[str, Project]) -> set[str]:
    """What the build needs from PyPI. PyTorch and the matrix's own packages are supplied in other ways."""
    lines = list(declared)
    for key in members_among(declared, members):
        member = members[key]
        if member.name != project.name:
            lines += member.requires  # the build may import that member
    supplied = {member.name for member in members.values()}
    supplied.add("torch")
    from_pypi = {line for line in lines if name_of(line) not in supplied}
    return from_pypi | {"build"}


def _oldest_torch(requirements: list[Requirement], platform: facts.Platform) -> str:
    """A requirement for the oldest known PyTorch that `requirements` allow or, if there is none, for any that they do.

    Without the torch axis, one build serves every PyTorch allowed, so it is made against the oldest CUDA build on PyPI.
    """
    specifiers = [requirement.specifier for requirement in requirements]
    for release in sorted(facts.TORCHES, key=facts.version_key):
        version = f"{release}.0"
        if platform.has_cuda_torch_on_pypi(release) and all(version in specifier for specifier in specifiers):
            return f"torch=={version}"
    bounds = [str(specifier) for specifier in specifiers if specifier]
    return "torch" + ",".join(bounds)
