"""A manifest as one self-contained HTML page, or as Markdown for a job summary."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from gpukiln.core import torch_index
from gpukiln.core.progress import duration, size
from gpukiln.dist import fit
from gpukiln.dist.report import charts, selector, slowest, status
from gpukiln.dist.report.summary import markdown
from gpukiln.model.manifest import Manifest

__all__ = ["markdown", "page"]

_WEB = Path(__file__).parent / "web"
_STYLES = ("page", "install", "tables")
_SCRIPTS = ("dom", "address", "gpus", "suggestions", "rules", "install", "files", "start")


def page(
    manifest: Manifest,
    described: Mapping[str, bytes],
    logs: Path | None = None,
    root: str = ".",
    *,
    environ: Mapping[str, str] | None = None,
) -> bytes:
    """The page. Equal input gives equal bytes.

    `described` is as for `index.pages`, `logs` is the folder that the manifest's log paths start from, and `root`
    is the address of the files, as seen from the page. `environ` may name a mirror of PyTorch's index for its lines.
    """
    script = _joined(_SCRIPTS, ".js")
    current = status.current(manifest.artifacts)
    text = _template().render(
        overview=status.overview(manifest),
        failures=status.failures(manifest, logs),
        grid=status.grid(manifest),
        coverage=charts.coverage(current),
        sizes=charts.sizes(current),
        timeline=charts.timeline(manifest.cells),
        slowest=slowest.rows(manifest.cells),
        files=status.files(manifest.artifacts),
        offers=selector.offers(manifest.artifacts, described, torch_index.fit_to_publish(environ or {})),
        describe_the_machine=fit.DESCRIBE_THE_MACHINE,
        root=root.rstrip("/") + "/",
        style=_joined(_STYLES, ".css"),
        script=script,
        script_hash=_policy_hash(script),
    )
    return text.encode(errors="replace")


def _joined(names: Sequence[str], suffix: str) -> str:
    return "\n".join((_WEB / f"{name}{suffix}").read_text(encoding="utf-8") for name in names)


def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(_WEB),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size, "duration": duration, "quote": quote}
    environment.filters |= {"counted": _counted, "python_range": _python_range, "target_name": _target_name}
    return environment.get_template("page.html.j2")


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _python_range(pythons: Sequence[str]) -> str:
    """Such as "3.11 to 3.14", where none between them is missing."""
    minors = [int(python.removeprefix("3.")) for python in pythons if not python.endswith("t")]
    if len(minors) == len(pythons) > 2 and minors[-1] - minors[0] + 1 == len(minors):
        return f"{pythons[0]} to {pythons[-1]}"
    return " ".join(pythons)


def _target_name(target: str) -> str:
    """SM 90 for sm_90, and PTX 90 for compute_90."""
    kind, _, sm = target.partition("_")
    return f"{'PTX' if kind == 'compute' else kind.upper()} {sm}"


def _policy_hash(script: str) -> str:
    """The hash by which the page's Content-Security-Policy allows this one script."""
    digest = hashlib.sha256(script.encode()).digest()
    return base64.b64encode(digest).decode()
