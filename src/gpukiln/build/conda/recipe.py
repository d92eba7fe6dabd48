"""Rendering recipes/ for one cell."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import jinja2
from packaging.utils import canonicalize_name

from gpukiln.build import core_metadata, preparation, shell_scripts
from gpukiln.build.conda import compile_requirements
from gpukiln.build.conda.run_requirements import run_constraints, run_requirements
from gpukiln.build.container import build_env
from gpukiln.build.core_metadata import Metadata
from gpukiln.build.jobs import Job
from gpukiln.build.planner import Planner
from gpukiln.core.errors import UsageError
from gpukiln.guest import elf_rpath
from gpukiln.model import Cell, squeeze
from gpukiln.toolchain import conda_names, system_packages
from gpukiln.toolchain.provision import Toolchain
from gpukiln.toolchain.requirements import compiles_for_conda

_SCRIPTS = ("build.sh", "install_wheel.py", "run_test.py")
# What conda-build could take for Jinja, a selector or a comment, and what YAML would not read back as it is.
_NEEDS_ESCAPE = re.compile(r"[\[\]{}#%\x7f-\xa0\u2028\u2029]")


def render(job: Job, wheel: Metadata, min_driver: str | None, planner: Planner, toolchain: Toolchain) -> dict[str, str]:
    """The recipe's files by name. It expects ../wheelhouse or, to compile, ../project beside its folder."""
    cell = job.cell
    metadata = core_metadata.for_conda(wheel, job, planner.matrix.naming)
    project_specs = _project_specs(cell, metadata, planner)
    if cell.package.system_libraries:
        project_specs += system_packages.run_specs(cell.package.system_libraries, toolchain.folders["system"])
    fields = {
        "cell": cell,
        "name": canonicalize_name(metadata.get("Name")),
        "version": metadata.get("Version"),
        "build_string": _build_string(cell),
        "from_source": compiles_for_conda(cell),
        "run": run_requirements(cell, project_specs, core_metadata.runtime_bounds(wheel), min_driver),
        "run_constrained": run_constraints(cell, min_driver),
        "about": _about(metadata),
    }
    if compiles_for_conda(cell):
        fields["build"] = compile_requirements.build_specs(cell)
        fields["host"] = compile_requirements.host_specs(job)

    recipe_files = {name: planner.recipes[name] for name in _SCRIPTS}
    recipe_files["elf_rpath.py"] = Path(elf_rpath.__file__).read_text("utf-8")
    recipe_files["meta.yaml"] = _meta_yaml(planner.recipes, fields)
    recipe_files["METADATA"] = metadata.text
    recipe_files["cell.sh"] = _cell_variables(job, planner.matrix.source_date_epoch)
    if cell.target.is_cross_built:
        recipe_files["conda_build_config.yaml"] = f"target_platform:\n  - {cell.target.conda_subdir}\n"
    if compiles_for_conda(cell):
        recipe_files.update(preparation.scripts(job))
    return recipe_files


def _project_specs(cell: Cell, metadata: Metadata, planner: Planner) -> list[str]:
    """The project's own requirements, in conda's terms."""
    members = [project.name for project in planner.projects.values()]
    names = conda_names.checked_names(cell, metadata.requires, members, planner.settings)
    return conda_names.specs(cell, metadata.requires, names)


def _build_string(cell: Cell) -> str:
    return "_".join([f"cuda{squeeze(cell.cuda)}", *cell.axis_labels, str(cell.package.build_number)])


def _cell_variables(job: Job, epoch: int) -> str:
    """The text of cell.sh, from which build.sh takes what differs from cell to cell."""
    cell = job.cell
    variables = {"PYTHON_FOLDER": ""}
    if cell.package.abi == "cpython":
        variables["PYTHON_FOLDER"] = f"lib/python{cell.pythons[0]}"
    if compiles_for_conda(cell):
        variables["PACKAGE_FOLDER"] = preparation.layout(job).package
        variables.update(build_env.portable(cell, epoch))
        variables.update(cell.env)
    flags = [f"--config-setting={key}={value}" for key, value in cell.package.config_settings]
    return shell_scripts.exports(variables) + f"BUILD_FLAGS=({shlex.join(flags)})\n"


def _about(metadata: Metadata) -> dict[str, str]:
    about = {
        "summary": metadata.get("Summary"),
        "license": _licence(metadata),
        "home": _home_page(metadata),
    }
    return {key: value for key, value in about.items() if value}


def _licence(metadata: Metadata) -> str:
    if expression := metadata.get("License-Expression"):
        return expression
    first_line, _, _ = metadata.get("License").partition("\n")
    return first_line


def _home_page(metadata: Metadata) -> str:
    if url := metadata.get("Home-page"):
        return url
    _, _, first_url = metadata.get("Project-URL").partition(",")
    return first_url.strip()


def _meta_yaml(templates: Mapping[str, str], fields: Mapping[str, object]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(templates),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = _text
    try:
        return environment.get_template("meta.yaml.j2").render(fields)
    except Exception as error:  # a user's template can raise anything
        place = "recipes/meta.yaml.j2"
        if isinstance(error, jinja2.TemplateSyntaxError):
            place += f":{error.lineno}"
        raise UsageError(f"{place}: {error}", "mend the template, or delete it to use gpukiln's") from None


def _text(value: object) -> str:
    """Quote a value as a YAML string in which conda-build finds no Jinja, selector or comment."""
    quoted = json.dumps(str(value), ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(_unicode_escape, quoted)


def _unicode_escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"
