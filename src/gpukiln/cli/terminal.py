"""The one module that talks to the terminal: live lines on a screen, plain ones in a pipe, folds in GitHub Actions."""

import io
import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TextIO

from gpukiln.cli import github_console
from gpukiln.core.errors import KilnError, MatrixError
from gpukiln.core.progress import Reporter, duration, size

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

Mark = Literal["ok", "failed", "skipped"]

_SYMBOLS = {"ok": "✓", "failed": "✗", "skipped": "-"}
_COLOURS = {"ok": "\x1b[32m", "failed": "\x1b[31m", "skipped": "\x1b[33m"}  # green, red and yellow
_RESET_COLOUR = "\x1b[0m"
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPINNER_FRAMES_PER_SECOND = 4
_HEARTBEAT_SECONDS = 10  # between two lines about one subject, where there are no live lines

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline


class _Activity(NamedTuple):
    """What a live line shows."""

    text: str
    started: float


class Terminal(Reporter):
    """Results go to standard output, progress to standard error. With `as_json`, all but `document` is progress."""

    def __init__(self, environ: Mapping[str, str], *, as_json: bool = False) -> None:
        self.as_json = as_json
        self.interactive = sys.stderr.isatty() and environ.get("TERM") != "dumb" and not environ.get("CI")
        self._github = environ.get("GITHUB_ACTIONS") == "true"
        self._summary = environ.get("GITHUB_STEP_SUMMARY")
        self._colour = self.interactive and not environ.get("NO_COLOR")
        self._lock = threading.RLock()
        self._running: dict[str, _Activity] = {}
        self._last_lines: dict[str, float] = {}  # when each subject had its last plain line
        self._warnings: set[str] = set()
        self._live: Live | None = None
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="replace")  # not every locale can print ✓, or a file's name

    def say(self, text: str = "") -> None:
        self._write(self._results, _plain(text))

    def table(self, rows: Sequence[Sequence[str]], header: Sequence[str] = ()) -> None:
        if header:
            rows = [header, *rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for row in rows:
            padded = map(str.ljust, row, widths)
            lines.append("  ".join(padded).rstrip())
        self.say("\n".join(lines))

    def document(self, value: object) -> None:
        """Print the command's JSON, if that was asked for."""
        if self.as_json:
            indent = 2 if sys.stdout.isatty() else None
            self._write(sys.stdout, json.dumps(value, indent=indent))

    def outcome(self, mark: Mark, title: str, text: str = "", details: str = "", log: Path | None = None) -> None:
        """Print one finished piece of work, whole.

        In GitHub Actions its log is folded above it, and a failure is also annotated.
        """
        headline = f"{self._symbol(mark)} {_plain(title)}  {_plain(text)}"
        lines = [headline.rstrip()]
        for line in _plain(details).splitlines():
            lines.append(f"    {line}")
        if self._github:
            if details:
                lines = list(github_console.verbatim(lines))
            if mark == "failed":
                lines.append(github_console.error(title.strip(), details or text))
        with self._lock:
            if self._github and log and log.is_file():
                for piece in _folded_log(log, title, text):
                    self._write(self._results, piece)
            self._write(self._results, "\n".join(lines))

    def job_summary(self, markdown: str) -> None:
        """Add to the summary page of the GitHub Actions job, if this is one."""
        if self._summary:
            with Path(self._summary).open("a", encoding="utf-8") as file:
                file.write(markdown + "\n")

    def note(self, text: str) -> None:
        self._write(sys.stderr, _plain(text))

    def warn(self, text: str) -> None:
        if text in self._warnings:  # a build may go several rounds
            return
        self._warnings.add(text)
        if self._github:
            self._write(sys.stderr, github_console.warning(text))
        else:
            self.note(f"warning: {text}")

    def error(self, error: KilnError) -> None:
        self.close()
        if isinstance(error, MatrixError):  # its message has a place and a fix for each problem
            self.note(error.message)
        elif error.fix:
            self.note(f"error: {error.message}\n  fix: {error.fix}")
        else:
            self.note(f"error: {error.message}")

    def progress(self, subject: str, text: str | None) -> None:
        with self._lock:
            if text is None:
                self._running.pop(subject, None)
                return
            self._show(subject, text)
            if not self.interactive:
                self._progress_line(subject, text)

    def heartbeat(self, subject: str, text: str) -> None:
        with self._lock:
            self._show(subject, text)
            now = time.monotonic()
            silence = now - self._last_lines.setdefault(subject, now)
            if not self.interactive and silence >= _HEARTBEAT_SECONDS:
                elapsed = duration(now - self._running[subject].started)
                self._progress_line(subject, f"{text} [{elapsed}]")

    def log_started(self, subject: str, log: Path) -> None:
        self.note(f"  {subject}: log: {short_path(log)}")

    def output(self, subject: str, lines: Sequence[str]) -> None:
        shown = [f"{subject} | {_plain(line)}" for line in lines]
        if self._github:
            shown = list(github_console.verbatim(shown))
        self._write(sys.stderr, "\n".join(shown))

    def fraction(self, subject: str, done: int, total: int | None) -> None:
        text = f"downloading {size(done)}"
        if total:
            text += f" of {size(total)}"
        with self._lock:
            self._show(subject, text)

    def close(self) -> None:
        """Take the live lines off the screen."""
        if self._live:
            self._live.stop()
            self._live = None

    @property
    def _results(self) -> TextIO:
        return sys.stderr if self.as_json else sys.stdout

    def _symbol(self, mark: Mark) -> str:
        if self._colour and self._results.isatty():
            return _COLOURS[mark] + _SYMBOLS[mark] + _RESET_COLOUR
        return _SYMBOLS[mark]

    def _progress_line(self, subject: str, text: str) -> None:
        self._last_lines[subject] = time.monotonic()
        self.note(f"  {subject}: {text}")

    def _show(self, subject: str, text: str) -> None:
        """Change the text of a subject's live line. Its clock runs on."""
        previous = self._running.get(subject)
        started = previous.started if previous else time.monotonic()
        self._running[subject] = _Activity(text, started)
        if self.interactive and not self._live:
            self._start_live_lines()

    def _start_live_lines(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(
            console=Console(stderr=True),
            get_renderable=self._live_lines,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def _live_lines(self) -> "Text":
        from rich.text import Text

        running = dict(self._running)  # a copy, since rich calls this from a thread of its own
        now = time.monotonic()
        width = max(map(len, running), default=0)
        frame = int(now * _SPINNER_FRAMES_PER_SECOND) % len(_SPINNER)
        lines = []
        for subject, activity in running.items():
            elapsed = duration(now - activity.started)
            lines.append(f"{_SPINNER[frame]} {subject:{width}}  {elapsed:>7}  {activity.text}")
        return Text(_plain("\n".join(lines)), no_wrap=True, overflow="ellipsis")

    def _write(self, stream: TextIO, text: str) -> None:
        with self._lock:
            if self._live and stream.isatty():
                from rich.text import Text

                self._live.console.print(Text.from_ansi(text), soft_wrap=True)
            else:
                print(text, file=stream, flush=True)


def short_path(path: Path) -> str:
    """The path from the working folder, if it lies under that."""
    if path.is_relative_to(Path.cwd()):
        return os.path.relpath(path)
    return str(path)


def _plain(text: str) -> str:
    """Remove escape codes. Text from files and compilers may hold some, and they must not steer the terminal."""
    return _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub("", text))


def _folded_log(log: Path, title: str, text: str) -> Iterator[str]:
    summary = " ".join(text.split())
    body = map(_plain, github_console.pieces_of(log))
    return github_console.folded(f"{title.strip()}: {summary}", body)
