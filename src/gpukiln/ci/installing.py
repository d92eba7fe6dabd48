"""What each job gives pip in order to install gpukiln."""

from packaging.requirements import InvalidRequirement, Requirement

from gpukiln.ci import destinations, origin
from gpukiln.core.package_files import DATA
from gpukiln.core.settings import Settings
from gpukiln.model import CiSettings

_EXTRAS = {"bucket": "s3"}  # by the kind of destination that needs it


def requirement(ci: CiSettings, settings: Settings) -> str:
    """`ci.install`, or else this copy's origin, with the extras that the destinations need."""
    text = ci.install or f"gpukiln @ {origin.address(settings)}"
    kinds = {destinations.kind(destination) for destination in destinations.of(ci).values()}
    extras = {extra for kind, extra in _EXTRAS.items() if kind in kinds}
    if not extras:
        return text
    if parsed := _parse(text):
        if extras <= parsed.extras:
            return text
        parsed.extras |= extras
        return str(parsed)
    listed = ",".join(sorted(extras))
    if "://" in text:
        return f"gpukiln[{listed}] @ {text}"
    return text if text.endswith("]") else f"{text}[{listed}]"  # a path


def is_by_name(ci: CiSettings) -> bool:
    """Whether `ci.install` leaves it to an index what gpukiln is."""
    parsed = _parse(ci.install or "")
    return parsed is not None and not parsed.url


def constraints() -> str:
    """The versions that this gpukiln is tested with: of its dependencies, and of the backend that builds it."""
    file = DATA / "ci/constraints.txt"
    if not file.is_file():  # gpukiln runs from a checkout
        file = DATA.parents[2] / "scripts/constraints.txt"
    lines = file.read_text(encoding="utf-8").splitlines()
    return "".join(f"{line}\n" for line in lines if not line.startswith("#"))


def _parse(text: str) -> Requirement | None:
    """None for a bare address or a path, which pip also takes."""
    try:
        return None if text.endswith((".whl", ".tar.gz")) and "@" not in text else Requirement(text)
    except InvalidRequirement:
        return None
