"""Whether conda-forge has all that a cell's conda package would need to run."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from gpukiln.build import core_metadata
from gpukiln.build.conda.run_requirements import nvidia_spec
from gpukiln.build.core_metadata import Metadata
from gpukiln.build.jobs import Job
from gpukiln.build.planner import Planner
from gpukiln.core.errors import NetworkError, UnavailableError
from gpukiln.core.progress import Reporter
from gpukiln.model import Cell, facts
from gpukiln.sources.project import name_of
from gpukiln.toolchain import cell_needs, conda_gaps, conda_names

_NVIDIA_WHEELS = {library.wheel for library in facts.LIBRARIES}  # conda has these under other names


def check(job: Job, wheel: Metadata, planner: Planner, reporter: Reporter) -> None:
    """Raise UnavailableError if nobody could install the package. With no network, that is left open."""
    requires = core_metadata.for_conda(wheel, job, planner.matrix.naming).requires
    # The toolkit's libraries came from conda-forge, and so are there. NCCL is there for every CUDA.
    bounds = core_metadata.runtime_bounds(wheel)
    apart = [library for library in bounds if not library.in_toolkit and library.name != "nccl"]
    try:
        if job.cell.target.is_cross_built and conda_gaps.lacks_cuda(job.cell, planner.settings):
            lack = f"the conda channel has no CUDA for {job.cell.target.conda_subdir}"
            reporter.warn(f"the dependencies of {job.cell.id} are not checked: {lack}")
            return
        if apart:
            specs = [nvidia_spec(library, bounds[library]) for library in apart]
            conda_gaps.check_libraries(job.cell, specs, planner.settings)
        check_requirements(job.cell, requires, planner)
    except NetworkError as error:
        reporter.warn(f"cannot check that conda-forge has the dependencies of {job.cell.id}: {error.message}")


def check_requirements(
    cell: Cell, requires: Sequence[Requirement], planner: Planner, dependents: tuple[str, ...] = ()
) -> None:
    """Check conda-forge's part of them, and then what the matrix's own packages among them declare."""
    projects = planner.projects
    conda_gaps.check_dependencies(cell, requires, [project.name for project in projects.values()], planner.settings)

    conda_name_of = conda_names.guessed_names(cell, requires)
    chain = (*dependents, cell.package.name)
    for package, project in projects.items():
        if not conda_name_of.get(project.name) or package in chain:
            continue
        member = planner.partner(cell, package)
        if not member or "conda" not in member.formats:  # it may come from another channel
            continue
        lines = project.requires + member.package.run_requires
        declared = [Requirement(line) for line in lines if name_of(line) not in _NVIDIA_WHEELS]
        try:
            for requests in cell_needs.environments(member, projects, planner.lock).values():
                conda_gaps.check_environments(requests.values(), planner.lock.gaps)
            check_requirements(member, declared, planner, chain)
        except UnavailableError as gap:
            raise UnavailableError(f"it depends on {package}, for which {gap.message}", gap.fix) from None
