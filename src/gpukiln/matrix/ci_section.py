"""The `ci:` section: how the GitHub Actions workflows run."""

from functools import partial
from pathlib import PurePosixPath
from typing import Literal

from gpukiln.matrix.document import Node
from gpukiln.matrix.hints import quoted
from gpukiln.matrix.keys import Key, KeyTable
from gpukiln.matrix.parsers import matching, one_of, parse_count, parse_flag, split_labels
from gpukiln.matrix.reader import Fields, Invalid, Reader
from gpukiln.matrix.sizes import parse_size
from gpukiln.model import CiSettings

CI_KEYS: KeyTable = {
    "branch": Key("text", "The default branch (default: what git says)."),
    "repository": Key("text", "owner/name: GPU jobs then come from the default branch."),
    "runs_on": Key("texts", "The labels of the runners that build."),
    "minutes": Key("minutes", "The time limit of a build, a shard or a GPU job."),
    "install": Key("text", "The pip requirement that installs gpukiln."),
    "nox": Key("text", "A script of the repository that runs nox, in place of install."),
    "sessions": Key("texts", "More nox sessions that the gate demands."),
    "shared": Key("texts", "Paths whose change touches every package."),
    "release": Key("text", "Where a tag is published."),
    "nightly": Key("text", "Where nightly builds are published."),
    "allow_untested": Key("flag", "Also publish what no GPU has tested."),
    "prepare": Key("text", "A script of the repository that readies GitHub's runner for each of sessions."),
    "keep_nightlies": Key("count", "How many nightlies stay published; 0 for all.", CiSettings.keep_nightlies),
    "keep_days": Key("days", "How long GitHub keeps a run's artifacts.", CiSettings.keep_days),
    "test_disk": Key("size", "The free space that a GPU runner must have, such as 12GB."),
    "upgrade": Key("schedule", "How often a pull request upgrades the lock."),
    "shards": Key("shards", "How many jobs compile for each build job, or auto to go by recorded times."),
}

MIN_MINUTES = 1
MAX_MINUTES = 5 * 24 * 60  # GitHub's limit for a self-hosted job
MAX_DAYS = 90  # and for a public repository's artifacts
MAX_SHARDS = 256  # and for the jobs of one matrix
SCHEDULES = ("daily", "weekly", "monthly")

_PLAIN_LINE = r"""(?x)
    (?! .* \$\{\{ )                     # no expression for GitHub to evaluate
    [^\x00-\x1f\x7f-\x9f\u2028\u2029]+  # no control character or line break
"""

_parse_branch = matching(CiSettings.BRANCH_PATTERN, "a branch name", "use letters, digits and . _ / -")
_parse_repository = matching(r"[\w.-]+/[\w.-]+", "a GitHub repository", "write it as owner/name")
_parse_script_path = matching(r"[\w.][\w./-]*", "a script's path", "write it relative to the matrix, as in scripts/nox")
_parse_session = matching(r"\w[\w.-]*", "a nox session", "give its name, as in lint")
_parse_line = matching(_PLAIN_LINE, "plain text", "write it on one line, without ${{")
_parse_address = matching(
    r"(s3|https?)://[^\s@]+",
    "a destination",
    "use s3://BUCKET/PREFIX or an index's https:// upload address, with no password in it",
)


def read_ci(reader: Reader, node: Node | None) -> CiSettings:
    fields = reader.fields(node, "ci", CI_KEYS)
    keep_nightlies = fields.value("keep_nightlies", parse_count)
    test_disk = fields.value("test_disk", parse_size)
    branch = fields.value("branch", _parse_branch)
    ci = CiSettings(
        runs_on=split_labels(fields.value_list("runs_on", _parse_line)),
        branch=branch or CiSettings.branch,
        branch_is_given=bool(branch),
        repository=fields.value("repository", _parse_repository),
        minutes=fields.value("minutes", _parse_minutes) or CiSettings.minutes,
        install=fields.value("install", _parse_line),
        nox=fields.value("nox", _parse_script),
        sessions=fields.words("sessions", _parse_session),
        shared=fields.value_list("shared", partial(_parse_existing_path, reader)),
        release=fields.value("release", _parse_destination),
        nightly=fields.value("nightly", _parse_destination),
        allow_untested=fields.value("allow_untested", parse_flag) or False,
        prepare=fields.value("prepare", _parse_script),
        keep_nightlies=CiSettings.keep_nightlies if keep_nightlies is None else keep_nightlies,
        keep_days=fields.value("keep_days", _parse_days) or CiSettings.keep_days,
        test_disk=CiSettings.test_disk if test_disk is None else test_disk,
        upgrade=fields.value("upgrade", one_of("schedule", SCHEDULES)),
        shards=fields.value("shards", _parse_shards) or CiSettings.shards,
    )
    _check_combinations(reader, fields, ci)
    return ci


def _check_combinations(reader: Reader, fields: Fields, ci: CiSettings) -> None:
    if ci.nox and ci.install:
        message = "with a nox script, the workflows install nothing"
        reader.report(fields["install"], message, "keep nox or install")
    if ci.sessions and "nox" not in fields:
        message = "sessions needs a script that runs your noxfile"
        reader.report(fields["sessions"], message, "add  nox: scripts/nox")
    if ci.prepare and "sessions" not in fields:
        reader.report(fields["prepare"], "prepare runs only before sessions", "list some, or leave prepare out")
    if ci.nightly and ci.release and _place("nightly", ci.nightly) == _place("release", ci.release):
        message = "nightly and release are the same place"
        reader.report(fields["nightly"], message, "give nightly a place of its own")


def _place(workflow: str, destination: str) -> str:
    """Where a destination has its indexes. For GitHub's releases, that is a folder of the Pages branch."""
    return CiSettings.PAGES_FOLDERS[workflow] if destination.startswith("github:") else destination


def _parse_shards(text: str) -> int | Literal["auto"]:
    word = text.strip().lower()
    if word == "auto":
        return "auto"
    if not (word.isascii() and word.isdecimal() and 1 <= int(word) <= MAX_SHARDS):
        raise Invalid(f"{quoted(text)} is not a number of shards", f"give 2 to {MAX_SHARDS}, auto, or 1 for none")
    return int(word)


def _parse_days(text: str) -> int:
    days = parse_count(text)
    if not 1 <= days <= MAX_DAYS:
        raise Invalid(f"GitHub cannot keep an artifact for {days} days", f"give 1 to {MAX_DAYS}")
    return days


def _parse_minutes(text: str) -> int:
    minutes = parse_count(text)
    if not MIN_MINUTES <= minutes <= MAX_MINUTES:
        raise Invalid(f"a job cannot be given {minutes} minutes", f"give {MIN_MINUTES} to {MAX_MINUTES}")
    return minutes


def _parse_script(text: str) -> str:
    return str(PurePosixPath(_parse_script_path(text)))


def _parse_existing_path(reader: Reader, text: str) -> str:
    """Check that a path exists. A misspelt one would never match a change, and packages would silently go unbuilt."""
    if not reader.path(text).exists():
        raise Invalid(f"{quoted(text)} does not exist", "give a file or a folder, relative to the matrix")
    return text.replace("\\", "/")


def _parse_destination(text: str) -> str:
    """Parse a place to publish to: an address, a repository's releases, or a folder of the gh-pages branch."""
    line = _parse_line(text)
    if line.lower().startswith("github:"):
        repository = line.partition(":")[2].strip(" /")
        if repository.lower() == "self":
            return CiSettings.OWN_RELEASES
        return f"github:{_parse_repository(repository)}"
    if "://" in line:
        return _parse_address(line).rstrip("/")
    folder = PurePosixPath(line)
    if folder.is_absolute() or ".." in folder.parts or line.startswith("~"):
        fix = "name a folder of the gh-pages branch, as in stable"
        raise Invalid(f"{quoted(line)} is on a runner's disk, which does not outlast the job", fix)
    return str(folder)
