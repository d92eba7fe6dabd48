"""The child process in which py-rattler solves and installs: one JSON request in, one JSON answer out.

py-rattler can crash while the interpreter shuts down, so it is kept out of the main process and ends with os._exit.
"""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rattler
from rattler.exceptions import SolverError
from rattler.networking.middleware import AddHeadersMiddleware, MirrorMiddleware, RetryMiddleware


def _sources(request: dict[str, Any]) -> tuple[rattler.Gateway, list[rattler.Channel]]:
    """Each channel is known by its alias, which py-rattler writes into its cache, and fetched from its address."""
    channels = request["channels"]
    mirrors = {f"{each['alias']}/": [f"{each['url']}/"] for each in channels if each["alias"] != each["url"]}
    headers = {urlsplit(each["url"]).hostname: each["headers"] for each in channels if each["headers"]}
    client = rattler.Client(
        [RetryMiddleware(), MirrorMiddleware(mirrors), AddHeadersMiddleware(lambda host, _path: headers.get(host))]
    )
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]), client=client)
    return gateway, [rattler.Channel(each["alias"]) for each in channels]


async def solve(request: dict[str, Any]) -> list[Any]:
    gateway, channels = _sources(request)
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in request["virtual"].items()
    ]
    attempt = partial(rattler.solve, channels, gateway=gateway, platforms=request["subdirs"], virtual_packages=virtual)
    answers: list[Any] = []
    for problem in request["problems"]:
        specs = [spec for spec in problem if not spec.endswith("?")]
        optional_specs = [spec.removesuffix("?") for spec in problem if spec.endswith("?")]
        request["doing"] = specs
        try:
            records = await attempt(specs)
        except SolverError as error:
            answers.append({"conflict": await _conflict(specs, attempt), "message": str(error)})
            continue
        for optional in optional_specs:
            with suppress(SolverError):
                records = await attempt([*specs, optional], pinned_packages=records)
                specs = [*specs, optional]
        answers.append([_described(record) for record in records])
    return answers


async def _conflict(specs: list[str], attempt: Callable[[list[str]], Awaitable[object]]) -> list[str]:
    """Of specs that have no solution, a part that has none either, and would have one with any spec less."""
    conflict = list(dict.fromkeys(specs))
    for spec in reversed(conflict.copy()):
        others = [other for other in conflict if other != spec]
        try:
            await attempt(others)
        except SolverError:
            conflict = others
    return conflict


def _described(record: rattler.RepoDataRecord) -> list[str]:
    sha256 = record.sha256 or b""
    return [str(record.url), record.subdir, record.file_name, sha256.hex()]


async def find(request: dict[str, Any]) -> list[Any]:
    gateway, channels = _sources(request)
    found = await gateway.query(channels, request["subdirs"], request["names"], recursive=False)
    return sorted({record.name.normalized for records in found for record in records})


async def install(request: dict[str, Any]) -> list[Any]:
    records = await asyncio.gather(*map(rattler.RepoDataRecord.from_package_archive, request["archives"]))
    records += [_unpacked_record(Path(request["cache"], file), sha256) for file, sha256 in request["unpacked"]]
    await rattler.install(
        records,
        request["prefix"],
        cache_dir=Path(request["cache"]),
        alternative_target_prefix=request["target"],
        execute_link_scripts=False,
        show_progress=False,
    )
    return []


def _unpacked_record(archive: Path, sha256: str) -> rattler.RepoDataRecord:
    """The record of a package that is in the cache, beside where its archive would be. That is then never read."""
    record = rattler.PackageRecord.from_index_json(archive.with_suffix("") / "info/index.json", sha256=sha256)
    return rattler.RepoDataRecord(record, archive.name, archive.as_uri(), archive.parent.as_uri())


def main() -> None:
    request = json.load(sys.stdin)
    try:
        action = {"solve": solve, "find": find, "install": install}[request["do"]]
        answer: dict[str, Any] = {"result": asyncio.run(action(request))}
    except Exception as error:
        answer = {"error": type(error).__name__, "message": str(error), "doing": request.get("doing")}
    json.dump(answer, sys.stdout)
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
