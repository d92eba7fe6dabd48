"""The variables that a build sees. Nothing of the caller's environment is among them unless the matrix names it."""

from gpukiln import inside
from gpukiln.model import Cell
from gpukiln.provision import cuda_home
from gpukiln.provision.toolchain import python_prefix

SETUPTOOLS_CONFIG = "setuptools.cfg"


def portable(cell: Cell, epoch: int) -> dict[str, str]:
    """What describes the cell to any build, in our container or not."""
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
    return [inside.NCCL] * (cell.nccl != "none") + [inside.SYSTEM] * bool(cell.package.system_libraries)


def in_container(cell: Cell, epoch: int, compilers: int) -> dict[str, str]:
    prefixes, gcc, gxx = library_prefixes(cell), f"{inside.CODE}/bin/gcc", f"{inside.CODE}/bin/g++"
    path = [
        *(f"{inside.CODE}/bin", f"{inside.CUDA_HOME}/bin", f"{python_prefix(cell.pythons[0])}/bin"),
        *(f"{inside.REQUIRES}/bin", f"{inside.TOOLCHAIN}/{cuda_home.PLAIN}", f"{inside.BASE}/bin", "/usr/bin", "/bin"),
    ]
    env = {
        "PATH": ":".join(path),
        "HOME": "/tmp",
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",
        **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAHOME", "CUDA_ROOT", "CUDAToolkit_ROOT"), inside.CUDA_HOME),
        "CUDACXX": f"{inside.CUDA_HOME}/bin/nvcc",
        "CC": gcc,
        "CXX": gxx,
        "LDSHARED": f"{gcc} -shared",
        "LDCXXSHARED": f"{gxx} -shared",
        **dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(compilers)),
        "CMAKE_PREFIX_PATH": ":".join([*prefixes, *inside.SITES]),
        "SKBUILD_BUILD_DIR": "/tmp/build",
        "DIST_EXTRA_CONFIG": f"{inside.RUN}/{SETUPTOOLS_CONFIG}",
    }
    if prefixes:
        for name, folder in {"CPATH": "include", "LIBRARY_PATH": "lib", "PKG_CONFIG_PATH": "lib/pkgconfig"}.items():
            env[name] = ":".join(f"{prefix}/{folder}" for prefix in prefixes)
    if cell.nccl != "none":
        env |= {"NCCL_HOME": inside.NCCL, "NCCL_ROOT_DIR": inside.NCCL}
        env |= {"NCCL_INCLUDE_DIR": f"{inside.NCCL}/include", "NCCL_LIB_DIR": f"{inside.NCCL}/lib"}
    return env | portable(cell, epoch) | dict(cell.env)
