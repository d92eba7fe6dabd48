"""Where the workflows publish, and what would make them fail there only after all is built and tested."""

from collections.abc import Iterator

from gpukiln.core.errors import UsageError
from gpukiln.model import Cell, CiSettings, Matrix, Runner, facts, machine
from gpukiln.publish import pypi
from gpukiln.publish.registry import PYPI_WORDS

_CELLS_NAMED = 3
_ALLOW_UNTESTED = "set  ci: {allow_untested: true}"


def of(ci: CiSettings) -> dict[str, str]:
    """The destinations by the workflow that publishes there."""
    both = {"release": ci.release, "nightly": ci.nightly}
    return {workflow: destination for workflow, destination in both.items() if destination}


def kind(destination: str) -> str:
    """Say whether a destination is a bucket, an index, GitHub's releases or a folder of the Pages branch."""
    if destination.startswith("s3://"):
        return "bucket"
    if destination.startswith("github:"):
        return "github"
    if "://" in destination or destination.lower() in PYPI_WORDS:
        return "index"
    return "folder"


def check(matrix: Matrix) -> None:
    """Raise for the first reason, if there is one, why `publish` is sure to refuse what the matrix builds."""
    for workflow, destination in of(matrix.ci).items():
        for reason, fix in _objections(matrix, destination):
            raise UsageError(f"ci.{workflow} is {destination}, but {reason}", fix)


def check_repository(ci: CiSettings, workflow: str, repository: str | None) -> None:
    """Raise if the workflow publishes to the releases of a repository other than the one that it runs in."""
    destination = of(ci).get(workflow, "")
    if not repository or kind(destination) != "github":
        return
    if destination.lower() not in (CiSettings.OWN_RELEASES, f"github:{repository.lower()}"):
        raise UsageError(
            f"ci.{workflow} is {destination}, but a job's token can write only to {repository}",
            f"write {CiSettings.OWN_RELEASES}",
        )


def _objections(matrix: Matrix, destination: str) -> Iterator[tuple[str, str]]:
    cells = list(matrix.cells)
    if kind(destination) == "index":
        cells = [cell for cell in cells if "wheel" in cell.formats]
        if not cells:
            yield "an index takes only wheels, and the matrix builds none", "add wheel to formats, or publish elsewhere"
    if _is_pypi(destination):
        if matrix.naming == "local":
            yield f"PyPI refuses a local version such as 1.0+{cells[0].variant}", "set  naming: suffix  in the matrix"
        if any(cell.label for cell in cells):
            yield "PyPI refuses a wheel variant", "set  naming: suffix  in the matrix"
    if matrix.ci.allow_untested:
        return
    if not matrix.runners:
        yield (
            "the matrix lists no runners, and only what a GPU has tested is published",
            f"add one, or {_ALLOW_UNTESTED}",
        )
    untested = [cell.id for cell in cells if not any(_can_test(runner, cell) for runner in matrix.runners)]
    if untested:
        names = ", ".join(untested[:_CELLS_NAMED])
        if len(untested) > _CELLS_NAMED:
            names += f" and {len(untested) - _CELLS_NAMED} more"
        yield (
            f"no runner has an SM and a driver for {names}",
            f"build for a runner's platform and SM, add one, or {_ALLOW_UNTESTED}",
        )


def _is_pypi(destination: str) -> bool:
    return destination.lower() in PYPI_WORDS or pypi.is_its_address(destination)


def _can_test(runner: Runner, cell: Cell) -> bool:
    """Whether the runner can run what the matrix promises of the cell. PTX needs the driver of its own release."""
    if cell.platform != runner.platform:
        return False
    reach = "sass" if cell.package.kernels == "runtime" else cell.targets.reach(runner.sm)
    floor = cell.release.driver if reach == "ptx" else facts.MAJORS[cell.cuda_major].driver
    return reach is not None and machine.driver_meets(runner.driver, floor)
