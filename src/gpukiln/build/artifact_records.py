"""The manifest's records of a cell's wheel and conda package."""

import dataclasses
from pathlib import Path

from gpukiln.build.conda import unbundling
from gpukiln.build.container import no_container
from gpukiln.build.container.cell_container import CellContainer
from gpukiln.build.jobs import Job
from gpukiln.build.packed_tests import PackedTests
from gpukiln.build.wheel.repair import Repaired
from gpukiln.core import files
from gpukiln.model import facts
from gpukiln.model.manifest import Artifact, Audit


def of_wheel(job: Job, wheel: Repaired, report: Audit, tests: PackedTests, container: CellContainer) -> Artifact:
    cell = job.cell
    return Artifact(
        path=f"wheels/{cell.index}/{wheel.path.name}",
        format="wheel",
        sha256=files.sha256_file(wheel.path),
        size=wheel.path.stat().st_size,
        name=wheel.metadata.get("Name"),
        version=wheel.metadata.get("Version"),
        cell=cell.id,
        package=cell.package.name,
        fingerprint=job.fingerprints["wheel"],
        variant=cell.variant,
        cuda=cell.cuda,
        pythons=cell.pythons,
        nccl=cell.nccl,
        audit=report,
        torch=cell.torch,
        build_number=cell.package.build_number,
        components=wheel.components,
        suite=tests.name_in_dist,
        test=tests.settings,
        abi=cell.package.abi,
        platform=cell.platform,
        glibc=facts.PLATFORMS[cell.platform].glibc,
        sources=job.source_state,
        wheel_variant=wheel.variant,
        not_shut_out=_not_shut_out(container),
    )


def of_conda_package(job: Job, package: Path, report: Audit, wheel: Artifact, container: CellContainer) -> Artifact:
    """Its axes and tests are those of the cell's wheel."""
    subdir = facts.PLATFORMS[job.cell.platform].conda_subdir
    name, version, _ = package.name.rsplit("-", 2)
    return dataclasses.replace(
        wheel,
        path=f"conda/{subdir}/{package.name}",
        format="conda",
        sha256=files.sha256_file(package),
        size=package.stat().st_size,
        name=name,
        version=version,
        fingerprint=job.fingerprints["conda"],
        audit=report,
        components=unbundling.components_left(wheel.components, container.toolchain),
        wheel_variant=None,
        not_shut_out=wheel.not_shut_out or _not_shut_out(container),
    )


def _not_shut_out(container: CellContainer) -> tuple[str, ...]:
    return () if container.engine.is_real else no_container.NOT_SHUT_OUT
