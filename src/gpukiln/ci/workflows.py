"""Render the workflows from the templates in ci/, and compare them with the committed ones."""

import dataclasses
import difflib
import json
import re
import traceback
from collections.abc import Mapping
from pathlib import Path

import jinja2
import yaml
from jinja2.sandbox import SandboxedEnvironment

from gpukiln.ci import default_branch, destinations, installing, routing
from gpukiln.core import files
from gpukiln.core.errors import UsageError
from gpukiln.core.package_files import template_folders
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix

NAMES = ("pr", "main", "nightly", "release", "gpu", "upgrade")
_CONSTRAINTS = "constraints"
_MARK = "# Rendered by `gpukiln ci`"
_TEMPLATE_FIX = "correct the template, or delete it to get gpukiln's own"
_SPECIAL_TO_YAML_OR_GITHUB = re.compile(r"['#:${}]")

Rendered = Mapping[Path, str | None]  # None: a file of ours that should no longer exist


def repository_root(matrix: Matrix) -> Path:
    """The top of the matrix's git repository, where GitHub looks for workflows. Outside one, the matrix's folder."""
    start = matrix.root.resolve()
    for folder in (start, *start.parents):
        if (folder / ".git").exists():
            return folder
    return start


def paths(matrix: Matrix) -> dict[str, Path]:
    """Each workflow's file by its name, and that of the constraints under which the jobs install gpukiln."""
    folder = repository_root(matrix) / ".github" / "workflows"
    start = prefix(matrix)
    found = {name: folder / f"{start}-{name}.yml" for name in NAMES}
    found[_CONSTRAINTS] = folder / f"{start}-{_CONSTRAINTS}.txt"
    return found


def render(matrix: Matrix, settings: Settings) -> Rendered:
    """Each file's text by its path. Nothing is written."""
    destinations.check(matrix)
    for workflow in destinations.of(matrix.ci):
        destinations.check_repository(matrix.ci, workflow, matrix.ci.repository)
    environment = _environment(matrix, settings)
    source = _source(matrix)
    mark = f"{_MARK} from {json.dumps(source.as_posix())}"
    is_wanted = {"gpu": matrix.runners, "upgrade": matrix.ci.upgrade, _CONSTRAINTS: not matrix.ci.nox}
    rendered: dict[Path, str | None] = {}
    for name, path in paths(matrix).items():
        present = _present_text(path)
        is_ours = present.startswith(mark)
        if not is_wanted.get(name, True):
            if is_ours:
                rendered[path] = None
            continue
        if present and not is_ours:
            raise UsageError(f"{path} was not rendered from {source}, and is in the way", "rename or delete it")
        rendered[path] = f"{mark}: do not edit.\n{_content(name, environment)}"
    return rendered


def _content(name: str, environment: jinja2.Environment) -> str:
    if name == _CONSTRAINTS:
        return (
            f"# gpukiln is tested with these versions. A job installs those that it needs.\n{installing.constraints()}"
        )
    text = _render_template(environment, f"{name}.yml.j2")
    return f"# Change that file or the template ci/{name}.yml.j2, and run it again.\n{text}"


def drift(rendered: Rendered) -> dict[Path, str]:
    """A unified diff for each file that is not as rendered."""
    diffs = {}
    for path, wanted in rendered.items():
        lines = difflib.unified_diff(
            _present_text(path).splitlines(),
            (wanted or "").splitlines(),
            fromfile=path.name,
            tofile=f"{path.name} (rendered)",
            lineterm="",
        )
        if diff := "\n".join(lines):
            diffs[path] = diff
    return diffs


def write(rendered: Rendered) -> None:
    for path, text in rendered.items():
        if text is None:
            files.remove(path)
        else:
            files.write(path, text)


def _source(matrix: Matrix) -> Path:
    """The matrix's file, from the top of the repository."""
    file = matrix.root.resolve() / matrix.file.name
    return file.relative_to(repository_root(matrix))


def prefix(matrix: Matrix) -> str:
    """The start of each workflow's file name, which keeps the workflows of several matrices in one repository apart."""
    source = _source(matrix)
    parts = list(source.parent.parts)
    if source.stem != "matrix":
        parts.append(source.stem)
    words = re.findall(r"[a-z0-9]+", " ".join(parts).lower())
    return "-".join(["gpukiln", *words])


def _present_text(path: Path) -> str:
    """What the file holds now; empty if there is none."""
    if not path.is_file():
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _environment(matrix: Matrix, settings: Settings) -> jinja2.Environment:
    """Set up Jinja, with `[[ ]]` for values because `{{ }}` is GitHub's.

    The user's templates come first, and reach gpukiln's own as gpukiln/NAME.
    """
    folders = template_folders("ci", matrix.root)
    all_templates = jinja2.FileSystemLoader(folders, encoding="utf-8-sig")
    our_templates = jinja2.FileSystemLoader(folders[-1], encoding="utf-8-sig")
    originals = jinja2.PrefixLoader({"gpukiln": our_templates})
    environment = SandboxedEnvironment(
        loader=jinja2.ChoiceLoader([all_templates, originals]),
        variable_start_string="[[",
        variable_end_string="]]",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"quote": _quote, "literal": _literal, "destination_kind": destinations.kind}
    environment.globals |= _variables(matrix, settings)
    return environment


def _variables(matrix: Matrix, settings: Settings) -> dict[str, object]:
    """The fields that the templates receive, the user's too."""
    source = _source(matrix)
    gpu_jobs = []
    for job, runner in routing.gpu_jobs(matrix).items():
        gpu_jobs.append((job, runner, routing.majors(matrix, runner)))
    branch = default_branch.find(matrix.ci, repository_root(matrix), settings)
    return {
        "ci": dataclasses.replace(matrix.ci, branch=branch),
        "prefix": prefix(matrix),
        "matrix_file": source.as_posix(),
        "folder": source.parent.as_posix(),
        "lock_file": matrix.lock_file.name,
        "install": _requirement(matrix, settings),
        "gpu_jobs": gpu_jobs,
        "has_torch_axis": any(cell.torch for cell in matrix.cells),
        "platforms": _platforms(matrix),
    }


def _platforms(matrix: Matrix) -> list[str]:
    """The platforms of the cells, if the sessions have to be told them: by themselves they take the machine's."""
    if not any(cell.target.is_cross_built for cell in matrix.cells):
        return []
    return sorted({cell.platform for cell in matrix.cells})


def _requirement(matrix: Matrix, settings: Settings) -> str | jinja2.Undefined:
    """With a nox script, the lack of one matters only to a template of the user's that asks for it."""
    try:
        return installing.requirement(matrix.ci, settings)
    except UsageError as error:
        if not matrix.ci.nox:
            raise
        return jinja2.StrictUndefined(hint=error.message)


def _quote(value: object) -> str:
    """Text, or a list of it, as a YAML value. GitHub would evaluate an expression even in quotes."""
    if isinstance(value, jinja2.Undefined):
        str(value)  # raises, with the name of what is missing
    text = json.dumps(value, ensure_ascii=False)
    if "${{" in text:
        raise UsageError(f"{text} would be run as an expression in a workflow", "write it without ${{")
    return text


def _literal(value: object) -> str:
    """A value as JSON inside a string of GitHub's expression language, safe in an unquoted YAML value."""
    escaped = _SPECIAL_TO_YAML_OR_GITHUB.sub(_json_escape, json.dumps(value))
    return f"'{escaped}'"


def _json_escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


def _render_template(environment: jinja2.Environment, name: str) -> str:
    """Render one template, check that the result is a workflow, and tidy its blank lines."""
    try:
        text = environment.get_template(name).render()
        document = yaml.safe_load(text)
    except RecursionError:
        raise UsageError(f"ci/{name} extends itself", 'name the original: {% extends "gpukiln/NAME" %}') from None
    except jinja2.TemplateNotFound as error:
        raise UsageError(f"ci/{name} needs the template {error.name}, which does not exist", _TEMPLATE_FIX) from None
    except (jinja2.TemplateError, TypeError, ValueError) as error:
        raise UsageError(f"{_place_of(error, name)}: {error}", _TEMPLATE_FIX) from None
    except yaml.YAMLError as error:
        raise UsageError(f"ci/{name} does not render to YAML: {error}", _TEMPLATE_FIX) from None
    if not isinstance(document, dict) or "jobs" not in document:
        raise UsageError(f"ci/{name} renders a workflow with no jobs", _TEMPLATE_FIX)
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def _place_of(error: Exception, name: str) -> str:
    """The template and line that raised `error`; failing that, the template `name`."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename.endswith(".j2"):
            return f"{frame.filename}:{frame.lineno}"
    return f"ci/{name}"
