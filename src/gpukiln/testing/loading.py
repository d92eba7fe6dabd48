"""Whether all of an installed artifact loads: each of its libraries, and beside its dependencies in either order."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from gpukiln.audit.elffile import Dynamic
from gpukiln.core import files
from gpukiln.core.package_files import GUEST
from gpukiln.testing import installed_files, runtime_copies
from gpukiln.testing.environment import Environment
from gpukiln.testing.work_items import WorkItem

# A file for which one of these is waived is not expected to load by itself.
_RULES_ABOUT_LOADING = (
    "abi-mismatch",
    "driver-bundled",
    "executable-stack",
    "library-malformed",
    "library-undeclared",
    "library-unreachable",
    "symbol-undefined",
)


class _Outcome(NamedTuple):
    """What came of importing one module, or of loading one library."""

    error: str = ""
    mapped: Sequence[str] = ()  # the shared libraries in the process afterwards


@dataclass(frozen=True)
class LoadCheck:
    job: WorkItem
    environment: Environment
    modules: tuple[str, ...]
    scratch: Path
    execute: Callable[[Sequence[str]], object]

    def complaints(self) -> Iterator[str]:
        """Yield what is wrong. The modules have been imported by themselves before."""
        first, own, neighbours = self._groups()
        usable = []
        if neighbours or len(own) > 1:
            outcomes = self._attempt([*first, *neighbours, *reversed(own)])
            usable = [name for name in neighbours if name in outcomes and not outcomes[name].error]
            if usable != neighbours:  # one that does not import by itself is not the artifact's fault
                outcomes = self._attempt([*first, *usable, *reversed(own)])
            yield from self._judge(outcomes)
        if usable or self._libraries:
            yield from self._judge(self._attempt([*first, *own, *usable]))

    def _groups(self) -> tuple[list[str], list[str], list[str]]:
        """The others' modules that test.imports puts before all of the artifact's, the artifact's, and the rest."""
        tops = {path.partition("/")[0].partition(".")[0] for path in self._files}
        own = [name for name in self.modules if name.partition(".")[0] in tops]
        first = list(self.modules[: self.modules.index(own[0])]) if own else list(self.modules)
        others = dict.fromkeys([*self.modules, *self._modules_of_dependencies()])
        return first, own, [name for name in others if name not in first and name not in own]

    @cached_property
    def _files(self) -> list[str]:
        return list(installed_files.site_files(self.job.file))

    @cached_property
    def _libraries(self) -> dict[str, Dynamic]:
        """The artifact's shared libraries and extension modules, by their real paths."""
        findings = self.job.artifact.audit.findings
        waived = [finding.file for finding in findings if finding.waived and finding.rule in _RULES_ABOUT_LOADING]
        installed = installed_files.libraries(self.job.file, self.environment.prefix, self.environment.site)
        return {str(file.resolve()): dynamic for name, file, dynamic in installed if name not in waived}

    def _modules_of_dependencies(self) -> Iterator[str]:
        """The packages of the artifact's direct dependencies that hold shared libraries."""
        wanted = {canonicalize_name(each.name) for each in self.job.requirements()}
        for distribution in metadata.distributions(path=[str(self.environment.site)]):
            if canonicalize_name(distribution.name or "") not in wanted:
                continue
            paths = [str(path) for path in distribution.files or ()]
            with_libraries = {path.partition("/")[0] for path in paths if ".so" in path.rpartition("/")[2]}
            yield from sorted(top for top in with_libraries if f"{top}/__init__.py" in paths and top != "nvidia")

    def _attempt(self, modules: Sequence[str]) -> dict[str, _Outcome]:
        notes = self.scratch / "loaded"
        orders = self.scratch / "to-load.json"
        files.write(notes, "")
        files.write(orders, json.dumps({"notes": str(notes), "modules": modules, "libraries": list(self._libraries)}))
        self.execute([str(self.environment.python), "-I", str(GUEST / "load_check.py"), str(orders)])
        outcomes = {}
        for line in notes.read_text(encoding="utf-8").splitlines():
            note = json.loads(line)
            subject = note.pop("subject")
            outcomes[subject] = _Outcome(**note)
        return outcomes

    def _judge(self, outcomes: dict[str, _Outcome]) -> Iterator[str]:
        """A library that loads only with one that needs it has loaded."""
        loaded = {file for outcome in outcomes.values() for file in outcome.mapped}
        imported: list[str] = []
        for subject, outcome in outcomes.items():
            if subject not in self._libraries:
                if outcome.error:
                    yield f"{subject} cannot be imported after {', '.join(imported) or 'nothing'}: {outcome.error}"
                imported.append(subject)
            elif outcome.error and subject not in loaded:
                yield f"{self._shown(subject)} does not load: {outcome.error}"
        yield from self._second_copies(outcome.mapped for outcome in outcomes.values())

    def _second_copies(self, processes: Iterable[Sequence[str]]) -> Iterator[str]:
        findings = self.job.artifact.audit.findings
        accepts_own_openmp = any(finding.waived and finding.rule == "openmp-bundled" for finding in findings)
        for mapped in processes:
            for runtime, copies in runtime_copies.find(mapped, self._libraries).items():
                if runtime != runtime_copies.OPENMP or not accepts_own_openmp:
                    yield f"one process has two copies of {runtime}: {' and '.join(map(self._shown, copies))}"

    def _shown(self, file: str) -> str:
        for folder in (self.environment.site, self.environment.prefix):
            file = file.removeprefix(f"{folder.resolve()}/")
        return file
