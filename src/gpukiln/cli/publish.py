"""Check a dist, then add it to a folder, an S3 bucket, GitHub or a package index. No published file is ever replaced.

examples:
  gpukiln publish --to site --dry-run          run every check, and list what would be added
  gpukiln publish --to s3://bucket/wheels      pip indexes, a conda channel and the report
  gpukiln publish --to github:acme/demo        the files on releases, and the rest in gh-pages/
  gpukiln publish --to pypi                    wheels only; needs  naming: suffix  in the matrix
  gpukiln publish --to site --yank FILE --reason "wrong results on SM 120"
"""

import argparse
import dataclasses
from collections import Counter
from pathlib import Path

from gpukiln import publish
from gpukiln.cli import options
from gpukiln.cli.terminal import Mark, Terminal
from gpukiln.core.errors import UsageError
from gpukiln.core.settings import Settings
from gpukiln.publish.github.site import GitHubSite
from gpukiln.publish.values import Change

_WORDS = {"added": "added", "present": "already there", "skipped": "left out", "yanked": "yanked", "removed": "removed"}
_DRY_RUN_WORDS = _WORDS | {"added": "to add", "yanked": "to yank", "removed": "to remove"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--to",
        required=True,
        metavar="DEST",
        help="a folder, s3://BUCKET/PREFIX, github:OWNER/REPO, pypi, testpypi or an upload URL",
    )
    add("--from", dest="dist", metavar="DIR", type=Path, default=Path("dist"), help="the dist folder (default: dist)")
    add("--only", action="append", default=[], metavar="ID-GLOB", help="cells whose id matches; can be repeated")
    add("--dry-run", action="store_true", help="run every check and change nothing")
    add("--allow-untested", action="store_true", help="publish files that have no GPU pass, and record that")
    add(
        "--max-size",
        type=options.size,
        metavar="SIZE",
        help="the largest file that the destination takes, such as 500MiB",
    )
    add("--keep", type=int, metavar="N", help="remove all but the newest N nightlies (.dev versions) of each package")
    add("--yank", action="append", default=[], metavar="FILE", help="yank a published file, and publish nothing")
    add("--reason", metavar="TEXT", help="why it is yanked, which installers show")
    add = parser.add_argument_group("for GitHub").add_argument
    add("--pages", metavar="FOLDER", type=Path, help="the folder for GitHub Pages (default: gh-pages)")
    add = parser.add_argument_group("for a package index").add_argument
    add("--client", choices=("uv", "twine"), help="what uploads (default: uv, and twine for testpypi)")
    add(
        "--check-url", metavar="URL", help="the address that pip installs from (default: PyPI's, or simple/ below --to)"
    )


def run(args: argparse.Namespace, settings: Settings, terminal: Terminal) -> int:
    reason = " ".join((args.reason or "").split())
    if bool(args.yank) != bool(reason):
        raise UsageError("--yank and --reason go together", 'write --yank FILE --reason "what is wrong with it"')
    if args.yank and args.only:
        raise UsageError("--only does not narrow --yank", "name each file with a --yank of its own")
    if args.yank and args.keep is not None:
        raise UsageError("--keep does not go with --yank", "give --keep to a publish")
    target = publish.destination(args.to, settings, client=args.client, check_url=args.check_url, pages=args.pages)
    if args.yank:
        changes = target.yank(args.yank, reason, dry_run=args.dry_run)
    else:
        changes = publish.publish(
            args.dist,
            target,
            terminal,
            only=_globs(args.only),
            allow_untested=args.allow_untested,
            max_size=args.max_size,
            dry_run=args.dry_run,
            keep=args.keep,
        )
    _show(changes, target.name, args.dry_run, terminal)
    if isinstance(target, GitHubSite) and not args.dry_run:
        terminal.say(f"Commit and push {target.pages}, so that GitHub Pages serves the indexes.")
    rows = [dataclasses.asdict(change) for change in changes]
    terminal.document({"destination": target.name, "dry_run": args.dry_run, "files": rows})
    return 0


def _globs(given: list[str]) -> list[str]:
    """The globs of every --only. An empty one is kept, so that it matches no cell and not all of them."""
    globs = []
    for text in given:
        globs += options.split_list(text) or [text]
    return globs


def _show(changes: list[Change], destination: str, dry_run: bool, terminal: Terminal) -> None:
    words = _DRY_RUN_WORDS if dry_run else _WORDS
    width = max(len(change.path) for change in changes)
    for change in changes:
        text = words[change.action]
        if change.untested:
            text += ", untested"
        mark: Mark = "skipped" if change.action in ("present", "skipped") else "ok"
        terminal.outcome(mark, change.path.ljust(width), text)

    counts = Counter(change.action for change in changes)
    summary = ", ".join(f"{count} {words[action]}" for action, count in counts.items())
    if dry_run:
        summary += ". This was a dry run: nothing changed."
    terminal.say(f"{destination}: {summary}")
