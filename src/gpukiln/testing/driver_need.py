"""Which of the driver's libraries an installed artifact needs in order to load."""

import os

from gpukiln.core import process
from gpukiln.model import facts
from gpukiln.testing import installed_files
from gpukiln.testing.environment import Environment
from gpukiln.testing.work_items import WorkItem


def driver_libraries(job: WorkItem, environment: Environment) -> set[str]:
    """The audit sees the artifact's own links. The loader also follows those of its dependencies, such as cuBLASMp."""
    needed: set[str] = set()
    for _, file, _ in installed_files.libraries(job.file, environment.prefix, environment.site):
        linked = process.run([*environment.ldd, file], env={"PATH": os.defpath}, check=False)
        needed.update(soname for soname in facts.DRIVER_SONAMES if f"{soname} =>" in linked.output)
    return needed
