"""Which container engines to try on this machine, and in what order."""

from gpukiln.core import process
from gpukiln.core.errors import CommandError, UsageError
from gpukiln.core.settings import Settings

EMBEDDED = "embedded"  # a Podman of gpukiln's own, from conda-forge
NONE = "none"  # plain processes
_SEARCH_ORDER = ("docker", "podman", EMBEDDED, NONE)
_ANSWER_SECONDS = 20


def candidates(settings: Settings) -> tuple[str, ...]:
    """The engines to try, in order. If GPUKILN_ENGINE is set, it names the only one."""
    chosen = settings.environ.get("GPUKILN_ENGINE", "")
    if not chosen:
        return _SEARCH_ORDER
    if chosen not in _SEARCH_ORDER:
        raise UsageError(f"GPUKILN_ENGINE is {chosen!r}", f"set it to one of {', '.join(_SEARCH_ORDER)}, or unset it")
    return (chosen,)


def environment(settings: Settings) -> dict[str, str]:
    """The variables for the machine's own Docker or Podman."""
    return settings.host_env("DOCKER_", "CONTAINER_", "CONTAINERS_", "DBUS_", "REGISTRY_")


def first_that_answers(settings: Settings) -> str | None:
    """The engine that a build would try first; None for the embedded one."""
    for name in candidates(settings):
        if name == EMBEDDED:
            break
        if name == NONE:
            return name
        try:
            process.run([name, "info"], env=environment(settings), timeout=_ANSWER_SECONDS)
        except CommandError:
            continue
        return name
    return None
