"""How an artifact's test runs are combined. `test`, `merge` and `publish` all keep to this rule:

- A result counts only for the bytes that it ran.
- "Not run" stands only where nothing ran: on the same bytes, with the same Python, on the same device (CPU or GPU).
- A later result replaces an earlier one from the same Python and kind of GPU. Runs at the lower bounds stand apart.
- A result from the artifact's own CPU replaces one from emulation, and is never replaced by one.
- Where there is no order between two records, as with two folders, all results stay, so bad news from either survives.
"""

from collections.abc import Sequence

from gpukiln.model.manifest import Artifact, TestRun


def counted(artifact: Artifact) -> list[TestRun]:
    """The artifact's runs that were made on the bytes that it has now."""
    return [run for run in artifact.tests if run.sha256 == artifact.sha256]


def joined(first: Sequence[TestRun], second: Sequence[TestRun]) -> tuple[TestRun, ...]:
    """The runs of two records with no order between them. No result replaces another."""
    runs = dict.fromkeys([*first, *second])
    tested = {_subject(run) for run in runs if _ran(run)}
    return tuple(run for run in runs if _ran(run) or _subject(run) not in tested)


def updated(artifact: Artifact, later: Sequence[TestRun]) -> tuple[TestRun, ...]:
    """The artifact's runs, once `later` ones have arrived. Among the later ones there is no order."""
    arriving = [run for run in later if run.sha256 == artifact.sha256]
    kept = list(artifact.tests)
    for new in arriving:
        kept = [old for old in kept if not _replaces(new, old)]
    return joined(kept, arriving)


def _replaces(new: TestRun, old: TestRun) -> bool:
    if new.python != old.python or new.device != old.device or new.lowest != old.lowest:
        return False
    if not _ran(old):
        return True
    if new.emulated and not old.emulated:
        return False
    same_kind_of_gpu = new.gpu == old.gpu and new.sm == old.sm
    return _ran(new) and same_kind_of_gpu


def _ran(run: TestRun) -> bool:
    return run.status != "not run"


def _subject(run: TestRun) -> tuple[str, str, str, bool]:
    return run.sha256, run.python, run.device, run.lowest
