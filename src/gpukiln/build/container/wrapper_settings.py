"""What the compilers in a container are told about their cell: the wrapper's settings, and GCC's specs.

GCC reads its specs after it has gathered its options from the command, from response files and from nvcc. So they
apply however it is called, and no command has to be rewritten.
"""

import marshal
from pathlib import PurePosixPath

from gpukiln.build import failed_trees
from gpukiln.build.container import build_env
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.core import files
from gpukiln.guest import container_paths
from gpukiln.model import Cell
from gpukiln.toolchain import emulation

_HIDDEN_ARCHIVES = "libstdc++.a:libnccl_static.a:libcudart_static.a"


def write(cell: Cell, container: CellContainer, compilers: int, *, verify: bool) -> None:
    settings = {
        "toolchain": files.digest(container.toolchain.digest, container.engine.image),
        "environments": dict(container.toolchain.names),
        "gencode": list(cell.targets.gencode_flags()),
        "force_sm": cell.package.force_sm,
        "cxx11_fails": cell.release.cxx11_fails,
        "slots": compilers,
        "epoch": container.env["SOURCE_DATE_EPOCH"],
        "verify": verify,
    }
    files.write(container.folder / container_paths.SETTINGS, marshal.dumps(settings, container_paths.MARSHAL_VERSION))
    files.write(container.folder / PurePosixPath(container_paths.GCC_SPECS).name, _gcc_specs(cell))
    build_env.write_files(cell, container.folder)
    failed_trees.install(container.folder)


def _gcc_specs(cell: Cell) -> str:
    folders = [f"{prefix}/lib" for prefix in build_env.library_prefixes(cell)]
    folders += [f"{container_paths.CUDA_HOME}/lib64", f"{container_paths.CUDA_HOME}/lib64/stubs"]
    search = " ".join(f"-L{folder} -rpath-link={folder}" for folder in folders)
    native_flags = ["march", "mtune"]
    if cell.target.is_cross_built:
        search += f" -rpath-link={emulation.ROOT}/lib64"  # for what a linked library needs in turn
        native_flags.append("mcpu")
    specs = {
        "self_spec": " ".join(["+", *(_native_rule(flag, cell) for flag in native_flags)]),
        "link_libgcc": f"{search} --exclude-libs={_HIDDEN_ARCHIVES} %D",  # after the command's own -L, before GCC's
    }
    return "".join(f"*{name}:\n{text}\n\n" for name, text in specs.items())


def _native_rule(flag: str, cell: Cell) -> str:
    """What GCC does with -march=native and its like, which ask for the CPU of whichever machine builds."""
    if not cell.package.cpu:
        action = f"%e-{flag}=native would tie the binary to the CPU of the machine that builds it"
    elif flag != "mtune":
        action = f"%<{flag}=native -march={cell.package.cpu}"
    else:
        action = f"%<{flag}=native"
    return f"%{{{flag}=native:{action}}}"
