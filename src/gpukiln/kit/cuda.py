"""Find the CUDA toolkit and its libraries."""

import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import search
from .environment import Env, ask, folder, search_path, which
from .errors import KitError, not_found
from .libraries import Library
from .search import Place

DEFAULT_HOME = Path("/usr/local/cuda")

_REMEDY = "Install the CUDA toolkit, or set CUDA_HOME to the folder that holds bin/nvcc."
_TARGETS = {"aarch64": ("sbsa-linux", "aarch64-linux"), "ppc64le": ("ppc64le-linux",)}
_WHEEL_FOLDERS = {"cudart": "cuda_runtime", "cublasLt": "cublas", "nvrtc": "cuda_nvrtc", "nvJitLink": "nvjitlink"}
_HEADERS = {name: f"{name}.h" for name in ("cublas", "cublasLt", "cufft", "curand", "cusparse", "nvJitLink", "nvrtc")}


@dataclass(frozen=True)
class Cuda:
    """A toolkit. `version` is major and minor, as nvcc reports them; `origin` says what led to it."""

    home: Path
    nvcc: Path
    version: str
    include_dir: Path
    library_dirs: tuple[Path, ...]
    origin: str

    @property
    def release(self) -> tuple[int, ...]:
        """The version, for comparing."""
        return tuple(map(int, self.version.split(".")))

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        """What a host compiler needs in order to see the headers that nvcc sees."""
        cccl = self.include_dir / "cccl"
        return (self.include_dir, cccl) if cccl.is_dir() else (self.include_dir,)

    def find(self, name: str) -> Library:
        """One of NVIDIA's libraries: ``cuda`` is the driver's stub, and a name ending in ``_static`` an archive."""
        places = self._places(name)
        for place in places:
            include_dir = search.holding(place.include_dirs, _HEADERS.get(name, "cuda_runtime.h"))
            files = [file for directory in place.library_dirs for file in _library_files(directory, name)]
            if include_dir and files:
                return Library(include_dir, files[0])
        raise not_found(
            f"CUDA {self.version} at {self.home} lacks the library {name} or its headers",
            places,
            "Install its development package or NVIDIA's wheel of it, or set CUDA_HOME to a complete toolkit.",
        )

    def _places(self, name: str) -> list[Place]:
        headers = (self.include_dir,)
        if name == "cuda":
            stubs = tuple(directory / "stubs" for directory in self.library_dirs)
            driver = tuple(directory for place in search.system_places() for directory in place.library_dirs)
            return [Place(self.origin, headers, stubs + self.library_dirs), Place("the driver", headers, driver)]
        wheel = _WHEEL_FOLDERS.get(name, name) if self.release < (13,) else f"cu{self.release[0]}"
        return [Place(self.origin, headers, self.library_dirs), *search.wheel_places([wheel])]


def find_cuda(env: Env) -> Cuda:
    """The toolkit named by a variable, else that of nvcc on ``PATH``, the conda environment's, or the default one."""
    if sys.platform == "darwin":
        raise KitError("CUDA no longer exists on macOS: NVIDIA ended it after CUDA 10.2. Build on Linux.")
    for name in ("CUDA_HOME", "CUDA_PATH"):
        if home := folder(env, name):
            if not search.is_file(_nvcc_in(home)):
                raise not_found(f"{name} is set to {home}, which has no nvcc", [_nvcc_in(home)], _REMEDY)
            return _describe(env, home, _nvcc_in(home), name)
    if nvcc := which(env, "nvcc"):
        return cuda_of(env, nvcc, "nvcc on PATH")
    homes = [("the conda environment", home) for home in _conda_homes(env)] + [("the default place", DEFAULT_HOME)]
    for origin, home in homes:
        if search.is_file(_nvcc_in(home)):
            return _describe(env, home, _nvcc_in(home), origin)
    places = ["CUDA_HOME and CUDA_PATH: not set", f"PATH: {env.get('PATH', '')}"]
    raise not_found("Found no CUDA toolkit", places + [f"{origin}: {home}" for origin, home in homes], _REMEDY)


def cuda_of(env: Env, nvcc: Path, origin: str) -> Cuda:
    """The toolkit behind a program that may be nvcc, a link to it, or a wrapper in some other folder."""
    home = next((home for home in _homes_behind(env, nvcc) if _include_dir(home)), nvcc.parent.parent)
    # Called through a link, nvcc looks for its own parts beside the link.
    return _describe(env, home, _nvcc_in(home) if nvcc.resolve() == _nvcc_in(home).resolve() else nvcc, origin)


def _homes_behind(env: Env, nvcc: Path) -> Iterator[Path]:
    yield nvcc.parent.parent
    yield nvcc.resolve().parent.parent
    _, steps = ask(env, nvcc, "--dryrun", "-E", "probe.cu")
    if here := re.search(r"^#\$ _HERE_=(.+)$", steps, re.MULTILINE):
        yield Path(here[1].strip()).parent


def _describe(env: Env, home: Path, nvcc: Path, origin: str) -> Cuda:
    ran, output = ask(env, nvcc, "--version")
    release = re.search(r"release (\d+\.\d+)", output)
    if not ran or not release:
        raise KitError(f"{nvcc} (from {origin}) did not report its version: {output.strip()}\n{_REMEDY}")
    targets = [target / "lib" for target in _targets(home)]
    candidates = [home / "lib64", *targets, *search.library_dirs(home), home / "lib" / "x64"]
    library_dirs = tuple(directory for directory in dict.fromkeys(candidates) if directory.is_dir())
    return Cuda(home, nvcc, release[1], _include_dir(home) or home / "include", library_dirs, origin)


def _nvcc_in(home: Path) -> Path:
    return home / "bin" / ("nvcc.exe" if sys.platform == "win32" else "nvcc")


def _conda_homes(env: Env) -> list[Path]:
    return [prefix / "Library" if sys.platform == "win32" else prefix for prefix in search_path(env, "CONDA_PREFIX")]


def _targets(home: Path) -> list[Path]:
    return [home / "targets" / name for name in _TARGETS.get(platform.machine(), ("x86_64-linux",))]


def _include_dir(home: Path) -> Path | None:
    return search.holding((root / "include" for root in (home, *_targets(home))), "cuda_runtime.h")


def _library_files(directory: Path, name: str) -> list[Path]:
    archive = directory / f"lib{name}.a"
    if name.endswith("_static") and search.is_file(archive):
        return [archive]
    return search.shared_libraries(directory, name)
