"""The cells that GitHub's own runners cannot build without a mirror."""

from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, NcclSource
from gpukiln.toolchain import nccl_sources

MIRROR = "GPUKILN_DEBIAN_MIRROR"


def cells_without_nccl(matrix: Matrix, settings: Settings) -> list[str]:
    """The ids of the static cells whose NCCL could come only from a Debian mirror, if none is named."""
    if settings.environ.get(MIRROR, "").strip():
        return []
    cudas = set()
    for cuda, sources in matrix.static_nccl:
        if any(source.apt for source in sources) and not any(map(_needs_no_mirror, sources)):
            cudas.add(cuda)
    return [cell.id for cell in matrix.cells if cell.nccl == "static" and cell.cuda_key in cudas]


def why_no_nccl(*, fork: bool) -> str:
    reason = "their static NCCL needs a Debian mirror"
    if fork:
        return f"{reason}, and a fork's pull request does not get the repository variable {MIRROR}"
    return f"{reason}: put its address in the repository variable {MIRROR} (Settings, Secrets and variables, Actions)"


def _needs_no_mirror(source: NcclSource) -> bool:
    if source.folder:
        return bool(nccl_sources.find_in(source.folder, nccl_sources.ARCHIVE, source.platform))
    return bool(source.url)
