"""The variables that a build sees. Nothing of the caller's environment is among them unless the matrix names it."""

from pathlib import Path

from gpukiln.build import shell_scripts
from gpukiln.core import files
from gpukiln.guest import container_paths, gpu_stand_in
from gpukiln.model import Cell, facts
from gpukiln.toolchain import cuda_home, emulation, tools
from gpukiln.toolchain.provision import python_prefix

SETUPTOOLS_CONFIG = "setuptools.cfg"
# Folders in container_paths.RUN.
_STAND_IN = "gpu"
_SHIMS = "bin"
_LIBRARIES = "lib"


def portable(cell: Cell, epoch: int) -> dict[str, str]:
    """The variables that describe the cell to any build, in our container or not."""
    env = {
        "CUDAARCHS": cell.targets.cudaarchs(),
        "TORCH_CUDA_ARCH_LIST": cell.targets.torch_arch_list(),
        "SOURCE_DATE_EPOCH": str(epoch),
    }
    if cell.nccl == "static":
        env["USE_STATIC_NCCL"] = "1"
    return env


def library_prefixes(cell: Cell) -> list[str]:
    """The folders beyond CUDA_HOME that have an include and a lib folder for this cell."""
    prefixes = []
    if cell.nccl != "none":
        prefixes.append(container_paths.NCCL)
    if cell.package.system_libraries:
        prefixes.append(container_paths.SYSTEM)
    return prefixes


def in_container(cell: Cell, epoch: int, compilers: int) -> dict[str, str]:
    """All the variables of a build in the cell's container. The matrix's own `env` has the last word."""
    env = {
        "PATH": _program_path(cell),
        "HOME": "/tmp",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",  # so that the log has a script's lines at once, and in order with its compilers'
        "PYTHONHASHSEED": "0",
    }
    env.update(_compiler_variables())
    env.update(_build_system_variables(cell, compilers))
    env.update(_search_paths(cell))
    if cell.target.is_cross_built:
        env["LD_PRELOAD"] = emulation.PRELOAD
    if cell.package.force_sm:
        env.update(_stand_in_variables(cell))
    if cell.nccl != "none":
        env.update(_nccl_variables())
    for name in facts.to_declare(cell.package.libraries):
        env.update(dict.fromkeys(facts.CATALOG[name].variables, container_paths.CUDA_HOME))
    env.update(portable(cell, epoch))
    env.update(cell.env)
    return env


def write_files(cell: Cell, folder: Path) -> None:
    """Write the files that those variables name, into the folder that is mounted at container_paths.RUN."""
    # A project that runs nvcc behind setuptools' back would otherwise tag its wheel as pure Python.
    config = f"[bdist_wheel]\nplat_name = linux_{cell.target.arch}\n"
    if cell.target.is_cross_built:  # an emulated zlib is slow, and the wheel is packed again
        config += "compression = stored\n"
    files.write(folder / SETUPTOOLS_CONFIG, config)

    shell_scripts.write_program(folder / _SHIMS / "sccache", shell_scripts.text("no_sccache.sh"))
    if not cell.target.is_cross_built:  # so that one script serves both platforms
        shell_scripts.write_program(folder / _SHIMS / emulation.PROGRAM, '#!/bin/sh\nexec "$@"\n')

    # The wheels that a build imports expect the host to have this library.
    libstdcxx = folder / _LIBRARIES / "libstdc++.so.6"
    if not libstdcxx.is_symlink():
        libstdcxx.parent.mkdir(exist_ok=True)
        libstdcxx.symlink_to(f"{container_paths.BASE}/lib/{libstdcxx.name}")

    if cell.package.force_sm:
        _write_stand_in(cell, folder / _STAND_IN)


def _program_path(cell: Cell) -> str:
    folders = [
        f"{container_paths.CODE}/bin",
        f"{container_paths.CUDA_HOME}/bin",
        f"{python_prefix(cell.pythons[0])}/bin",
        f"{container_paths.RUN}/{_SHIMS}",
        f"{container_paths.REQUIRES}/bin",
        f"{container_paths.TOOLCHAIN}/{cuda_home.PLAIN}",
    ]
    if cell.package.tools:  # ahead of the shell tools and CMake, so that a package can choose another release
        folders.append(tools.PATH)
    folders += [f"{container_paths.BASE}/bin", "/usr/bin", "/bin"]
    if cell.package.force_sm:
        folders.append(f"{container_paths.RUN}/{_STAND_IN}")
    return ":".join(folders)


def _compiler_variables() -> dict[str, str]:
    """The toolkit and the compilers, under every name that a build script may look for."""
    nvcc = f"{container_paths.CUDA_HOME}/bin/nvcc"
    gcc = f"{container_paths.CODE}/bin/gcc"
    gxx = f"{container_paths.CODE}/bin/g++"
    return {
        "CUDA_HOME": container_paths.CUDA_HOME,
        "CUDA_PATH": container_paths.CUDA_HOME,
        "CUDAHOME": container_paths.CUDA_HOME,
        "CUDA_ROOT": container_paths.CUDA_HOME,
        "CUDAToolkit_ROOT": container_paths.CUDA_HOME,
        "CUDACXX": nvcc,
        "NVCC": nvcc,
        "CC": gcc,
        "CXX": gxx,
        "LDSHARED": f"{gcc} -shared",
        "LDCXXSHARED": f"{gxx} -shared",
    }


def _build_system_variables(cell: Cell, compilers: int) -> dict[str, str]:
    sysroot = f"{container_paths.TOOLCHAIN}/{facts.PLATFORMS[cell.platform].triplet}/sysroot"
    return {
        "MAX_JOBS": str(compilers),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(compilers),
        "CMAKE_PREFIX_PATH": ":".join([*library_prefixes(cell), *container_paths.SITES]),
        "CMAKE_LIBRARY_PATH": f"{sysroot}/usr/lib64",  # for find_library(m) and its like, which /usr does not serve
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 would refuse a project that names an older minimum
        "SKBUILD_BUILD_DIR": "/tmp/build",
        "DIST_EXTRA_CONFIG": f"{container_paths.RUN}/{SETUPTOOLS_CONFIG}",
    }


def _search_paths(cell: Cell) -> dict[str, str]:
    """Where compilers, linkers and the dynamic loader look."""
    prefixes = library_prefixes(cell)
    env = {}
    if prefixes:
        env["CPATH"] = _search_path(prefixes, "include")
        env["LIBRARY_PATH"] = _search_path(prefixes, "lib")
        env["PKG_CONFIG_PATH"] = _search_path(prefixes, "lib/pkgconfig")
    if cell.torch:  # conda-forge's cpp_extension does not look in CUDA_HOME for headers
        env["CPATH"] = _search_path([*prefixes, container_paths.CUDA_HOME], "include")

    loadable = [f"{container_paths.RUN}/{_LIBRARIES}"]
    if not cell.torch:  # for a build that imports another member; PyTorch must load its own copies of these
        loadable.append(f"{container_paths.CUDA_HOME}/lib64")
        if cell.nccl != "none":  # for both linkages alike, as the variable is part of every compile's key
            loadable.append(f"{container_paths.NCCL}/lib")
    env["LD_LIBRARY_PATH"] = ":".join(loadable)
    return env


def _search_path(prefixes: list[str], folder: str) -> str:
    return ":".join(f"{prefix}/{folder}" for prefix in prefixes)


def _nccl_variables() -> dict[str, str]:
    return {
        "NCCL_HOME": container_paths.NCCL,
        "NCCL_ROOT_DIR": container_paths.NCCL,
        "NCCL_INCLUDE_DIR": f"{container_paths.NCCL}/include",
        "NCCL_LIB_DIR": f"{container_paths.NCCL}/lib",
    }


def _stand_in_variables(cell: Cell) -> dict[str, str]:
    """The variables that show a GPU to a script that asks for one."""
    folder = f"{container_paths.RUN}/{_STAND_IN}"
    driver = cell.release.driver
    return {
        "PYTHONPATH": folder,
        "CMAKE_TOOLCHAIN_FILE": f"{folder}/gpu.cmake",
        gpu_stand_in.VARIABLE: f"{_stand_in_sm(cell)} {cell.cuda} {driver}",
    }


def _write_stand_in(cell: Cell, folder: Path) -> None:
    code = Path(gpu_stand_in.__file__).read_text(encoding="utf-8")
    files.write(folder / "sitecustomize.py", code)
    shell_scripts.write_program(folder / "nvidia-smi", f"#!{container_paths.BASE}/bin/python -IS\n{code}")
    files.write(folder / "gpu.cmake", f"set(CMAKE_CUDA_ARCHITECTURES_NATIVE {_stand_in_sm(cell)}-real)\n")


def _stand_in_sm(cell: Cell) -> int:
    """The SM of the stand-in GPU: the cell's oldest, so that a script turns on no feature that one of them lacks."""
    return min(cell.targets.sass + cell.targets.ptx).number
