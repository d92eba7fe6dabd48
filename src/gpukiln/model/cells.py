"""The frozen values that a matrix becomes. No stage after `load` sees YAML."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

from gpukiln.model import facts, wheel_variant
from gpukiln.model.sm import Targets

Abi = Literal["cpython", "abi3", "none"]
Format = Literal["wheel", "conda"]
Kernels = Literal["compiled", "runtime"]
Linkage = Literal["shared", "static", "none"]
Naming = Literal["local", "suffix", "variants"]
Pairs = tuple[tuple[str, str], ...]

DEFAULT_EPOCH = 315619200  # 1980-01-02, which a zip file can hold in every time zone
AUDIT_RULES = (
    "sm-missing",
    "sm-unexpected",
    "no-ptx",
    "driver-bundled",
    "rpath-leak",
    "glibc-too-new",
    "library-undeclared",
    "library-unreachable",
    "cuda-mixed",
    "nccl-linkage",
    "nccl-exported",
    "abi-mismatch",
    "record-mismatch",
    "too-large",
    "symbol-undefined",
    "executable-stack",
    "library-malformed",
    "tag-malformed",
    "abi-unstable",
    "debug-kernels",
    "kernels-exported",
    "library-copies",
    "stray-top-level",
    "dlopen-unversioned",
    "nccl-twice",
    "torch-conflict",
    "openmp-bundled",
)


@dataclass(frozen=True)
class Sdist:
    """A source archive: exactly one of `requirement` (name==version), `file` and `url` is set."""

    requirement: str | None = None
    file: Path | None = None
    url: str | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class GitSource:
    """A repository at a tag, a branch or a commit. The lock holds the commit, and those of its submodules."""

    url: str
    rev: str


@dataclass(frozen=True)
class Download:
    """A file that the build itself asks for. With no `sha256`, the lock holds that of the first download."""

    url: str
    sha256: str | None = None


@dataclass(frozen=True)
class SystemLibrary:
    """A conda package to build against. A wheel bundles its libraries, or leaves them to the host."""

    package: str
    bundle: bool = False
    platforms: tuple[str, ...] = ()  # those whose cells have it; empty for all


@dataclass(frozen=True)
class Waiver:
    """An audit rule that does not fail the build, for the files that match a glob."""

    rule: str
    reason: str
    file: str = "*"


@dataclass(frozen=True)
class TestSettings:
    """How to test an installed package. With no `command`, pytest runs `sources`."""

    __test__ = False

    sources: tuple[str, ...] = ()  # empty: the project's tests or test folder
    requires: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()  # empty: the artifact's top-level modules
    command: tuple[str, ...] = ()
    gpu_marker: str = "gpu"


@dataclass(frozen=True)
class CondaSettings:
    origin: Literal["wheel", "source"] = "wheel"
    names: Pairs = ()  # PyPI name to conda name; an empty conda name drops the dependency
    run_requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class Package:
    """One entry under `packages:`, less its axes. Exactly one of `path`, `sdist` and `git` is set.

    In a cell's package, every template is already rendered.
    """

    name: str
    path: Path | None = None
    sdist: Sdist | None = None
    libraries: tuple[str, ...] = ()
    abi: Abi = "cpython"
    force_sm: bool = False
    build_requires: tuple[str, ...] = ()
    run_requires: tuple[str, ...] = ()
    config_settings: Pairs = ()
    pass_env: tuple[str, ...] = ()
    system_libraries: tuple[SystemLibrary, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    build_number: int = 0
    conda: CondaSettings = CondaSettings()
    test: TestSettings = TestSettings()
    cpu: str | None = None  # the level that -march=native stands for; with none, it is refused
    git: GitSource | None = None
    subdirectory: str = ""  # of the sources, where pyproject.toml or setup.py is; empty for their top
    via_sdist: bool = True
    patches: tuple[Path, ...] = ()
    before_build: tuple[str, ...] = ()  # shell lines
    downloads: tuple[Download | GitSource, ...] = ()
    tools: tuple[str, ...] = ()  # conda specs
    kernels: Kernels = "compiled"
    max_size: int | None = None  # of each artifact, in bytes
    torch_index: bool = False  # build against PyTorch's own index where PyPI's is for another CUDA major
    other_cpus: tuple[str, ...] = ()  # the levels listed after `cpu`. A cell's package has only its own platform's


@dataclass(frozen=True)
class Axes:
    """Where a cell stands in the matrix. The manifest keeps this for each cell, built or not."""

    package: str
    cuda: str
    abi: Abi
    pythons: tuple[str, ...]
    torch: str | None = None
    nccl: Linkage = "none"
    platform: str = facts.DEFAULT_PLATFORM


@dataclass(frozen=True)
class Rivals:
    """Under `naming: variants`, the wheels that a cell's own competes with: those of its package and Python."""

    plain_cuda: str  # these two are of the one with no label, which may be the cell's own
    plain_targets: Targets
    superseded_by: str | None  # a later release of the cell's CUDA major, whose wheel serves all its GPUs


@dataclass(frozen=True)
class Cell:
    """One binary build. `pythons` has one entry, unless the package's ABI lets one build serve them all."""

    package: Package
    cuda: str
    pythons: tuple[str, ...]  # oldest first, such as "3.12" or "3.14t"
    targets: Targets
    nccl: Linkage = "none"
    torch: str | None = None
    formats: tuple[Format, ...] = ("wheel", "conda")
    env: Pairs = ()  # already rendered for this cell
    platform: str = facts.DEFAULT_PLATFORM
    described_release: facts.Release | None = None  # these two are the matrix's own facts, which win over gpukiln's
    described_torch: facts.Torch | None = None
    rivals: Rivals | None = None

    @cached_property
    def id(self) -> str:
        return "-".join([self.package.name, f"cu{squeeze(self.cuda)}", *self.axis_labels]) + self.target.suffix

    @property
    def target(self) -> facts.Platform:
        """The facts of its platform."""
        return facts.PLATFORMS[self.platform]

    @property
    def axis_labels(self) -> list[str]:
        """The words for its Python, PyTorch and NCCL in its id and its conda build string, such as py312."""
        if self.package.abi == "cpython":
            labels = [f"py{squeeze(self.pythons[0])}"]
        elif self.package.abi == "abi3":
            labels = ["abi3"]
        else:
            labels = ["py3"]
        if self.torch:
            labels.append(f"torch{squeeze(self.torch)}")
        if self.nccl != "none":
            labels.append(f"nccl{self.nccl}")
        return labels

    @property
    def axes(self) -> Axes:
        return Axes(
            package=self.package.name,
            cuda=self.cuda,
            abi=self.package.abi,
            pythons=self.pythons,
            torch=self.torch,
            nccl=self.nccl,
            platform=self.platform,
        )

    @property
    def cuda_major(self) -> int:
        return facts.major_of(self.cuda)

    @property
    def cuda_key(self) -> str:
        """Its CUDA and platform in one word, for what such cells share: 12.9 on x86-64, or 12.9-aarch64."""
        return self.cuda + self.target.suffix

    @property
    def release(self) -> facts.Release:
        """The facts of its CUDA release."""
        return self.described_release or facts.RELEASES[self.cuda]

    def torch_builds(self, torch: str) -> facts.Torch:
        """The facts of a PyTorch release, which may be its own."""
        if self.described_torch and torch == self.torch:
            return self.described_torch
        return facts.TORCHES[torch]

    @property
    def has_torch_on_pypi(self) -> bool:
        """Whether PyPI's wheel of its PyTorch, for its platform, is a build for its CUDA major."""
        if not self.torch or not self.target.has_cuda_torch_on_pypi(self.torch):
            return False
        return facts.major_of(self.torch_builds(self.torch).pypi) == self.cuda_major

    @property
    def own_index_cuda(self) -> str | None:
        """The CUDA of the build on PyTorch's own index that its wheel is built against, if it is against one."""
        if not self.torch or not self.package.torch_index or self.has_torch_on_pypi:
            return None
        builds = self.torch_builds(self.torch)
        same_major = [cuda for cuda in builds.index if facts.major_of(cuda) == self.cuda_major]
        not_newer = [cuda for cuda in same_major if facts.version_key(cuda) <= facts.version_key(self.cuda)]
        return max(not_newer or same_major[:1], key=facts.version_key, default=None)

    @property
    def dynamic_libraries(self) -> tuple[str, ...]:
        """The package's declared libraries that this cell loads from NVIDIA's wheels. A static NCCL is not one."""
        names = [library.name for library in facts.runtime_libraries(self.package.libraries, self.cuda_major)]
        if self.nccl == "static":
            return tuple(name for name in names if name != "nccl")
        return tuple(names)

    @property
    def variant(self) -> str:
        """What tells this cell's wheel from the others of its package and Python, such as cu129-ncclstatic."""
        return f"cu{squeeze(self.cuda)}{self._variant_ending}"

    @property
    def index(self) -> str:
        """The name of the pip index that this cell's wheel belongs to."""
        return wheel_variant.INDEX if self.rivals else self.variant

    @property
    def label(self) -> str:
        """What ends its wheel's file name, if that is a wheel variant; else empty."""
        if not self.rivals or self.rivals.plain_cuda == self.cuda:
            return ""
        return self.variant.replace("-", "_")

    @property
    def name_suffix(self) -> str:
        """What `naming: suffix` appends to the distribution's name."""
        return f"-cu{self.cuda_major}{self._variant_ending}"

    @property
    def _variant_ending(self) -> str:
        ending = ""
        if self.torch:
            ending += f"-torch{squeeze(self.torch)}"
        if self.nccl == "static":
            ending += "-ncclstatic"
        return ending


@dataclass(frozen=True)
class NcclSource:
    """One place to get libnccl_static.a from: exactly one of `folder`, `url` and `apt` is set."""

    folder: Path | None = None
    url: str | None = None
    apt: str | None = None  # name=version
    suite: str | None = None
    component: str = "main"
    sha256: str | None = None
    platform: str = facts.DEFAULT_PLATFORM


@dataclass(frozen=True)
class Runner:
    labels: tuple[str, ...]
    sm: int
    driver: str
    group: str | None = None
    platform: str = facts.DEFAULT_PLATFORM


@dataclass(frozen=True)
class CiSettings:
    """How the GitHub Actions workflows run. Paths are relative to the matrix."""

    BRANCH_PATTERN: ClassVar = r"\w[\w./-]*"
    OWN_RELEASES: ClassVar = "github:self"  # as a destination: the repository that the workflow runs in
    PAGES_FOLDERS: ClassVar = {"release": "stable", "nightly": "nightly"}  # for the indexes of a github: destination

    branch: str = "main"
    repository: str | None = None  # owner/name
    runs_on: tuple[str, ...] = ()  # the labels of the runners that build; empty: GitHub's own
    minutes: int = 120
    install: str | None = None  # a pip requirement; None: wherever this copy of gpukiln came from
    nox: str | None = None  # a script of the repository that runs nox, in place of `install`
    sessions: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()  # a change here touches every package
    release: str | None = None  # destinations
    nightly: str | None = None
    allow_untested: bool = False
    branch_is_given: bool = False  # if not, rendering asks git for it
    prepare: str | None = None  # a script that readies GitHub's runner for each of `sessions`
    keep_nightlies: int = 7  # 0: all
    keep_days: int = 2  # of a run's artifacts
    test_disk: int = 12 * 10**9  # the free bytes that a GPU runner must have: an environment with PyTorch, and a dist
    upgrade: str | None = None  # how often a pull request upgrades the lock
    shards: int | Literal["auto"] = 1  # the jobs that compile for each build job; 1: that job alone

    @property
    def has_shards(self) -> bool:
        return self.shards != 1


@dataclass(frozen=True)
class Exclusion:
    """A cell that is not built or, with `part`, one that is built without some Pythons, formats or SMs."""

    id: str
    reason: str
    cell: Cell | None = None  # as it would have been
    part: str = ""


@dataclass(frozen=True)
class Matrix:
    """A loaded matrix.yaml, with its axes multiplied out. Selecting gives another Matrix with fewer cells."""

    file: Path
    cells: tuple[Cell, ...]
    excluded: tuple[Exclusion, ...] = ()
    naming: Naming = "local"
    source_date_epoch: int = DEFAULT_EPOCH
    image: str | None = None
    static_nccl: tuple[tuple[str, tuple[NcclSource, ...]], ...] = ()  # by Cell.cuda_key, in order of preference
    runners: tuple[Runner, ...] = ()
    ci: CiSettings = CiSettings()

    @property
    def root(self) -> Path:
        return self.file.parent

    @property
    def lock_file(self) -> Path:
        return self.file.with_suffix(".lock")


def squeeze(version: str) -> str:
    """A version as it stands in an id: 12.9 gives 129."""
    return version.replace(".", "")
