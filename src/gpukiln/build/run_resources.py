"""What the cells of one run share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from gpukiln.build.budget import Budget
from gpukiln.build.container.maker import ContainerMaker
from gpukiln.build.loaded_tools import LoadedTools
from gpukiln.build.nccl_archives import NcclArchives
from gpukiln.build.planner import Planner
from gpukiln.build.source_dist import SdistSupplier
from gpukiln.build.staging import Stager
from gpukiln.build.work_folder import WorkFolder
from gpukiln.core.progress import Reporter
from gpukiln.toolchain.provision import Provisioner


@dataclass(frozen=True)
class RunResources:
    """The parts install and start nothing until a cell needs it."""

    planner: Planner
    limits: Budget
    static_nccl: NcclArchives
    work: WorkFolder
    containers: ContainerMaker
    stager: Stager
    tools: LoadedTools
    reporter: Reporter


@contextmanager
def open_resources(
    planner: Planner,
    static_nccl: NcclArchives,
    limits: Budget,
    reporter: Reporter,
    *,
    verify: bool = False,
) -> Iterator[RunResources]:
    """Set the parts up for a block. However it ends, no tool, container or work folder is left."""
    settings = planner.settings
    compilers = limits.compilers
    work = WorkFolder(settings)
    provisioner = Provisioner(planner.lock, settings, reporter)
    sdists = SdistSupplier(work.path / "sdists", planner.lock, settings, reporter)
    with work.in_use(), closing(LoadedTools(work.path, compilers)) as tools:
        yield RunResources(
            planner=planner,
            limits=limits,
            static_nccl=static_nccl,
            work=work,
            containers=ContainerMaker(planner.matrix, provisioner, static_nccl, work, compilers),
            stager=Stager(sdists, compilers, verify),
            tools=tools,
            reporter=reporter,
        )
