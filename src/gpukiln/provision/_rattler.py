"""The child process in which py-rattler solves and installs: one JSON request in, one JSON answer out.

py-rattler can crash while the interpreter shuts down, so it is kept out of the main process and ends with os._exit.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler


async def solve(request: dict[str, Any]) -> list[Any]:
    gateway = rattler.Gateway(cache_dir=Path(request["cache"]), client=rattler.Client.authenticated_client())
    channels = [rattler.Channel(url) for url in request["channels"]]
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in request["virtual"].items()
    ]
    answers = []
    for specs in request["problems"]:
        request["doing"] = specs
        records = await rattler.solve(channels, specs, gateway, request["subdirs"], virtual_packages=virtual)
        answers.append([[str(each.url), each.subdir, each.file_name, (each.sha256 or b"").hex()] for each in records])
    return answers


async def install(request: dict[str, Any]) -> list[Any]:
    await rattler.install(
        await asyncio.gather(*map(rattler.RepoDataRecord.from_package_archive, request["archives"])),
        request["prefix"],
        cache_dir=Path(request["cache"]),
        alternative_target_prefix=request["target"],
        execute_link_scripts=False,
        show_progress=False,
    )
    return []


def main() -> None:
    request = json.load(sys.stdin)
    try:
        answer: dict[str, Any] = {"result": asyncio.run({"solve": solve, "install": install}[request["do"]](request))}
    except Exception as error:
        answer = {"error": type(error).__name__, "message": str(error), "doing": request.get("doing")}
    json.dump(answer, sys.stdout)
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
