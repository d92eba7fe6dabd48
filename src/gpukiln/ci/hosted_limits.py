"""What GitHub's own machines cannot do: build some cells without a mirror, and serve a site of any size."""

from pathlib import Path

from gpukiln.core.progress import size
from gpukiln.core.settings import Settings
from gpukiln.model import Matrix, NcclSource
from gpukiln.toolchain import nccl_sources

MIRROR = "GPUKILN_DEBIAN_MIRROR"
PAGES_FILE_BYTES = 100 * 1024**2
PAGES_SITE_BYTES = 10**9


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


def pages_faults(checkout: Path) -> list[str]:
    """Why GitHub would refuse this checkout of the Pages branch, or take it and not serve it."""
    faults = []
    total = 0
    for path in sorted(checkout.rglob("*")):
        name = path.relative_to(checkout)
        if name.parts[0] == ".git" or not path.is_file():
            continue
        length = path.stat().st_size
        total += length
        if length > PAGES_FILE_BYTES:
            faults.append(f"{name} has {size(length)}, and GitHub takes no file over 100 MiB")
    if total > PAGES_SITE_BYTES:
        faults.append(f"the site has {size(total)}, and Pages serves none over {size(PAGES_SITE_BYTES)}")
    return faults
