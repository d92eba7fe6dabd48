"""Finding a container engine that works: Docker, Podman, a Podman of our own from conda-forge, or else none."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpukiln.build.container import embedded_podman, image, no_container
from gpukiln.core import files, process
from gpukiln.core.errors import NO_SPACE, CommandError, KilnError, disk_full
from gpukiln.core.settings import Settings
from gpukiln.guest import container_paths
from gpukiln.host import engines
from gpukiln.model import facts
from gpukiln.toolchain.provision import Provisioner
from gpukiln.toolchain.requirements import PODMAN

_ANSWER_SECONDS = 60
# Docker's client gives a container each of these from ~/.docker/config.json, with its password, unless it is set.
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_NO_CONTAINER = (
    "start Docker or Podman; or allow user namespaces (sysctl user.max_user_namespaces=15000, and on Ubuntu "
    "kernel.apparmor_restrict_unprivileged_userns=0); inside another container, give that one --privileged; "
    "or set GPUKILN_ENGINE=none, which needs only leave to trace its own processes, and a matrix with no image"
)


@dataclass(frozen=True)
class Engine:
    """A container engine, and the image to run. `name` is its program, which the PATH in `env` finds."""

    name: str
    env: Mapping[str, str]
    image: str
    base: Path  # the environment that has the container's shell and tools
    own_storage: Path | None = None  # of the embedded Podman, or of the builds that have no container

    @property
    def is_real(self) -> bool:
        """False under GPUKILN_ENGINE=none, where what is called a container is a group of plain processes."""
        return self.name != no_container.PROGRAM

    def call(self, *arguments: str, log: Path | None = None, check: bool = True) -> process.Completed:
        return process.run([self.name, *arguments], env=self.env, log=log, check=check)

    def options(self, read_only: Mapping[str, Path], writable: Mapping[str, Path]) -> list[str]:
        """Options for a container with these mounts and no network."""
        options = ["--network=none", "--hostname=gpukiln", "--security-opt=label=disable"]
        options += ["--user=0:0", "--entrypoint="]  # whatever a named image has
        options.append("--log-driver=none")  # the engine's own log would have the secrets unmasked
        for variable in _PROXY_VARIABLES:  # a later --env has the last word
            options += [f"--env={variable}=", f"--env={variable.upper()}="]
        if self.name == "podman":
            options += ["--ulimit=host", "--http-proxy=false"]
        for target, source in {**read_only, **writable}.items():
            options.append(_mount_option(source, target, read_only=target in read_only))
        return options

    def run_base_tool(self, tool: str, *arguments: str, writable: Mapping[str, Path], check: bool = True) -> None:
        """Run a program of the base environment, in a container that has only that and the `writable` mounts."""
        options = self.options({container_paths.BASE: self.base}, writable)
        program = f"{container_paths.BASE}/bin/{tool}"
        self.call("run", "--rm", *options, self.image, program, *arguments, check=check)

    def reclaim(self, *folders: Path) -> None:
        """Give the user back what Docker's daemon, which writes as root, left in these folders."""
        if self.name != "docker" or os.getuid() == 0:
            return
        mounts = {}
        for number, folder in enumerate(folders):
            if folder.is_dir():
                mounts[f"/reclaim/{number}"] = folder
        if not mounts:
            return
        # The user made the first folder. Rootless Docker has another number for that user than the host has.
        owner = f"--reference={next(iter(mounts))}"
        self.run_base_tool("chown", "-R", owner, *mounts, writable=mounts, check=False)

    def storage(self) -> Path | None:
        """The host's folder that holds the containers' own files, such as their /tmp; None if the engine won't say."""
        if self.own_storage:
            return self.own_storage
        field = "DockerRootDir" if self.name == "docker" else "Store.GraphRoot"
        answer = self.call("info", "--format={{." + field + "}}", check=False)
        if answer.returncode:
            return None
        return Path(answer.stdout.strip())

    def storage_is_full(self) -> KilnError:
        """The error for a lack of space in that folder."""
        if self.own_storage:
            return disk_full(self.own_storage, "free some space there, or set GPUKILN_HOME to a larger disk")
        return disk_full(
            self.storage() or f"{self.name}'s storage",
            f"free some space there ({self.name} system df shows what takes it), "
            "or set GPUKILN_ENGINE=embedded, which keeps its containers in GPUKILN_HOME",
        )

    def remove_containers(self, label: str) -> None:
        if not self.is_real:
            return
        listing = self.call("ps", "--all", "--quiet", f"--filter=label={label}", check=False)
        containers = listing.stdout.split()
        if not containers:
            return
        options = ["--force"]
        if self.name == "podman":
            options.append("--time=0")
        self.call("rm", *options, *containers, check=False)


@dataclass(frozen=True)
class Needs:
    """What the search for an engine works from."""

    provisioner: Provisioner
    base: Path
    platform: facts.Platform
    named_image: str | None
    scratch: Path  # a folder that goes with the run
    compilers: Callable[[], Path]  # installs a toolchain, and gives its folder


def find(needs: Needs) -> Engine:
    """The first engine that can really start a container with our mounts. GPUKILN_ENGINE names the only one to try."""
    provisioner, base, platform, named_image = needs.provisioner, needs.base, needs.platform, needs.named_image
    settings = provisioner.settings
    image_name = named_image or image.name(base)
    reasons: list[str] = []
    for kind in engines.candidates(settings):
        if kind == engines.NONE:
            return _without_container(needs, "".join(reasons))
        podman = None
        storage = None
        env = engines.environment(settings)
        if kind == engines.EMBEDDED:
            prefix = provisioner.conda_env(PODMAN, None, platform)
            podman = embedded_podman.set_up(prefix, settings, named_image)
            env = podman.environment(settings)
            storage = podman.state
        program = "docker" if kind == "docker" else "podman"
        engine = Engine(name=program, env=env, image=image_name, base=base, own_storage=storage)

        if podman and podman.has_run(image_name):
            return engine
        try:
            _try(engine, platform, settings, make_image=not named_image)
        except CommandError as error:
            if _finds_disk_full(error):
                raise engine.storage_is_full() from None
            reasons.append(f"\n  {kind}: {_reason(engine, error)}")
            continue
        if podman:
            podman.note_run(image_name)
        return engine
    raise _cannot_start("".join(reasons))


def _without_container(needs: Needs, reasons: str) -> Engine:
    """The last resort. `reasons` has a line for each engine that has failed."""
    if needs.named_image:
        raise _cannot_start(f"{reasons}\n  {engines.NONE}: the matrix names an image, which only an engine can run")
    provisioner = needs.provisioner
    folder = no_container.set_up(provisioner, needs.base, needs.platform, needs.compilers)
    roots = needs.scratch / "roots"
    env = no_container.environment(folder, roots, provisioner.settings)
    engine = Engine(no_container.PROGRAM, env, image.name(needs.base), needs.base, own_storage=roots)
    try:
        engine.run_base_tool("true", writable={})
    except CommandError as error:
        raise _cannot_start(f"{reasons}\n  {engines.NONE}: {_reason(engine, error)}") from None
    why = f"None could start:{reasons}" if reasons else "GPUKILN_ENGINE is none."
    provisioner.reporter.warn(
        f"building with no container, so the network and the host's files are not shut out. {why}"
    )
    return engine


def _cannot_start(reasons: str) -> KilnError:
    return KilnError(f"no container can start:{reasons}", _NO_CONTAINER)


def _try(engine: Engine, platform: facts.Platform, settings: Settings, *, make_image: bool) -> None:
    """Start a container, and raise CommandError if that fails. With `make_image`, a missing image is made first."""
    with files.locked(settings.home / "locks/engine"):
        command = [engine.name, "image", "inspect", engine.image]
        inspection = process.run(command, env=engine.env, timeout=_ANSWER_SECONDS, check=False)
        if inspection.returncode and make_image:
            engine.call("version")  # an engine that does not answer fails here, before the image is written
            _import_image(engine, platform, settings)
        engine.run_base_tool("true", writable={})


def _finds_disk_full(error: CommandError) -> bool:
    """The kernel has the same words for a limit on namespaces, which is how some machines deny them."""
    if "namespace" in error.output or "cannot clone" in error.output:
        return False
    return any(words in error.output for words in NO_SPACE)


def _import_image(engine: Engine, platform: facts.Platform, settings: Settings) -> None:
    with tempfile.TemporaryDirectory(dir=settings.home, prefix=files.PARTIAL) as folder:
        image.write_tar(engine.base, platform, Path(folder, "image.tar"))
        command = [engine.name, "import", "image.tar", engine.image]
        process.run(command, env=engine.env, cwd=Path(folder))


def _reason(engine: Engine, error: CommandError) -> str:
    """Why the engine did not work, in one line."""
    if not shutil.which(engine.name, path=engine.env["PATH"]):
        return "not installed"
    lines = (error.output.strip() or error.message).splitlines()
    for line in lines:
        if line.startswith("docker: "):  # after it comes only the advice to read --help
            return line.removeprefix("docker: ")
    return lines[-1]


def _mount_option(source: Path, target: str, *, read_only: bool) -> str:
    # The engines read --mount as CSV, in which quotes let a path hold commas and colons.
    quoted = str(source).replace('"', '""')
    option = f'--mount=type=bind,"source={quoted}",target={target}'
    if read_only:
        option += ",readonly"
    return option
