"""One entry under `packages:`."""

from functools import partial
from typing import get_args

from gpukiln.matrix.axes import AXIS_KEYS
from gpukiln.matrix.cell_templates import PackageTemplates
from gpukiln.matrix.conda_section import parse_conda_spec, read_conda
from gpukiln.matrix.document import Node, Scalar
from gpukiln.matrix.downloads import read_downloads
from gpukiln.matrix.keys import Key, KeyTable
from gpukiln.matrix.package_origin import (
    ORIGIN_KEYS,
    parse_folder,
    parse_patch,
    parse_subdirectory,
    read_git,
    read_sdist,
)
from gpukiln.matrix.parsers import one_of, parse_count, parse_flag, parse_name, parse_requirement, parse_variable
from gpukiln.matrix.reader import Fields, Reader
from gpukiln.matrix.sizes import parse_limit
from gpukiln.matrix.testing_section import read_test
from gpukiln.matrix.versions import parse_platform
from gpukiln.model import AUDIT_RULES, Abi, Kernels, Package, SystemLibrary, Waiver, facts

PACKAGE_KEYS: KeyTable = {
    **ORIGIN_KEYS,
    "subdirectory": Key(
        "text", "The folder in the sources that has pyproject.toml or setup.py. The build sees them all."
    ),
    "via_sdist": Key(
        "flag", "Build the wheel from the project's sdist, and not from its tree.", default=Package.via_sdist
    ),
    "patches": Key("texts", "Patch files, relative to this file, to apply to the sources in order."),
    "before_build": Key("texts", "Shell lines to run in the tree that the wheel is built from."),
    "downloads": Key("downloads", "Files and repositories that the build asks for, to fetch and lock beforehand."),
    "tools": Key("texts", "conda-forge programs to put on the build's PATH."),
    "kernels": Key(
        "kernels", "runtime: it compiles its kernels when it runs, so no SM is promised.", default=Package.kernels
    ),
    "libraries": Key("libraries", "NVIDIA libraries beyond cudart."),
    "abi": Key("abi", "cpython builds once per Python; abi3 and none build once for all.", default=Package.abi),
    "env": Key("variables", "Variables for the build. A value may be a Jinja template over the cell's fields."),
    "pass_env": Key("texts", "Variables to pass on from the caller's environment."),
    "config_settings": Key("backend settings", "Settings for the build backend, as with pip's -C."),
    "force_sm": Key(
        "flag",
        "Make nvcc emit the cell's SMs, whatever the build script passes.",
        default=Package.force_sm,
    ),
    "cpu": Key("cpu", "The CPU level that -march=native stands for, one for each platform. With none, it is refused."),
    "build_requires": Key("texts", "Build requirements that the project does not declare."),
    "run_requires": Key("texts", "Run requirements that the project does not declare."),
    "conda": Key("conda section", "How the conda package is made."),
    "test": Key("test section", "How the installed package is tested."),
    "waivers": Key("waivers", "Audit rules that do not fail this package."),
    "torch_index": Key(
        "flag",
        "Build against PyTorch's own index wherever PyPI's PyTorch is for another CUDA major than the cell's.",
        default=Package.torch_index,
    ),
    "max_size": Key("size", "The largest that a wheel or a conda package may be, such as 100MiB."),
    "system_libraries": Key("system libraries", "conda packages to build against."),
    "build_number": Key("count", "conda's build number and the wheel's build tag. Raise it to release a rebuild."),
    **AXIS_KEYS,
}
WAIVER_KEYS: KeyTable = {
    "rule": Key("audit rule", required=True),
    "reason": Key("text, not empty", "Why the finding is acceptable.", required=True),
    "file": Key("text", "A glob over the files in the artifact.", default=Waiver.file),
}
SYSTEM_LIBRARY_KEYS: KeyTable = {
    "package": Key("text", "A conda-forge package, such as rdma-core.", required=True),
    "bundle": Key(
        "flag",
        "Copy its libraries into the wheel, rather than use the host's.",
        default=SystemLibrary.bundle,
    ),
    "platform": Key("platforms", "Only the cells for these platforms have it. Default: all."),
}

LIBRARIES = tuple(facts.CATALOG)

_parse_cpu = one_of("CPU level", facts.CPU_LEVELS)
_parse_abi = one_of("abi", get_args(Abi))
_parse_kernels = one_of("kernels", get_args(Kernels))
_parse_library = one_of("NVIDIA library", LIBRARIES)
_parse_audit_rule = one_of("audit rule", AUDIT_RULES)


def read_package(reader: Reader, key: Scalar, fields: Fields, templates: PackageTemplates) -> Package:
    """Read all of a package's settings but its axes and its `env`."""
    reader.value(key, "the package's name", parse_name)
    path = fields.value("path", partial(parse_folder, reader))
    cpus = _read_cpus(reader, fields)
    return Package(
        name=key.text.strip(),
        path=path,
        sdist=read_sdist(reader, fields.get("sdist")),
        git=read_git(reader, fields.get("git")),
        subdirectory=fields.value("subdirectory", partial(parse_subdirectory, path)) or "",
        via_sdist=fields.value("via_sdist", parse_flag) is not False,
        patches=fields.value_list("patches", partial(parse_patch, reader)),
        before_build=templates.read_lines(fields.get("before_build"), "before_build", str),
        downloads=read_downloads(reader, fields.get("downloads")),
        tools=fields.value_list("tools", parse_conda_spec),
        kernels=fields.value("kernels", _parse_kernels) or Package.kernels,
        libraries=_read_libraries(fields),
        abi=fields.value("abi", _parse_abi) or Package.abi,
        force_sm=fields.value("force_sm", parse_flag) or False,
        cpu=cpus[0] if cpus else None,
        other_cpus=cpus[1:],
        build_requires=templates.read_requirements(fields.get("build_requires"), "build_requires", parse_requirement),
        run_requires=templates.read_requirements(fields.get("run_requires"), "run_requires", parse_requirement),
        config_settings=templates.read_pairs(fields.get("config_settings"), "config_settings"),
        pass_env=fields.words("pass_env", parse_variable),
        system_libraries=_read_system_libraries(reader, fields.get("system_libraries")),
        waivers=_read_waivers(reader, fields.get("waivers")),
        torch_index=fields.value("torch_index", parse_flag) or False,
        max_size=fields.value("max_size", parse_limit),
        build_number=fields.value("build_number", parse_count) or 0,
        conda=read_conda(reader, fields.get("conda"), templates),
        test=read_test(reader, fields.get("test"), templates),
    )


def _read_cpus(reader: Reader, fields: Fields) -> tuple[str, ...]:
    cpus = fields.words("cpu", _parse_cpu)
    for platform in facts.PLATFORMS.values():
        levels = [cpu for cpu in cpus if cpu in platform.cpu_levels]
        if len(levels) > 1:
            reader.report(fields["cpu"], f"{' and '.join(levels)} are both for {platform.name}", "keep one of them")
    return cpus


def _read_libraries(fields: Fields) -> tuple[str, ...]:
    libraries = set(fields.words("libraries", _parse_library))
    libraries.discard("cudart")  # it is always there, so naming it changes nothing
    return tuple(sorted(libraries))


def _read_waivers(reader: Reader, node: Node | None) -> tuple[Waiver, ...]:
    waivers = []
    for item in reader.items(node):
        fields = reader.fields(item, "a waiver", WAIVER_KEYS)
        waiver = Waiver(
            rule=fields.value("rule", _parse_audit_rule) or "",
            reason=fields.value("reason", str) or "",
            file=fields.value("file", str) or Waiver.file,
        )
        waivers.append(waiver)
    return tuple(waivers)


def _read_system_libraries(reader: Reader, node: Node | None) -> tuple[SystemLibrary, ...]:
    libraries = []
    for item in reader.items(node):
        libraries.append(_read_system_library(reader, item))
    return tuple(libraries)


def _read_system_library(reader: Reader, node: Node) -> SystemLibrary:
    """Read a system library, from a mapping or from its package's name alone."""
    if isinstance(node, Scalar):
        package = reader.value(node, "package", parse_conda_spec)
        return SystemLibrary(package or "")
    fields = reader.fields(node, "a system library", SYSTEM_LIBRARY_KEYS)
    return SystemLibrary(
        package=fields.value("package", parse_conda_spec) or "",
        bundle=fields.value("bundle", parse_flag) or False,
        platforms=fields.words("platform", parse_platform),
    )
