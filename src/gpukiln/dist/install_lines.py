"""What to type, or to put in a project's file, so that an installer takes the very files that were chosen."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from gpukiln.core import torch_index
from gpukiln.dist import fit
from gpukiln.model import Format, facts, torch_builds, wheel_variant
from gpukiln.model.manifest import Artifact

INSTALLERS: Mapping[str, Format] = {
    "pip": "wheel",
    "uv": "wheel",
    "conda": "conda",
    "micromamba": "conda",
    "pixi": "conda",
}
_CONDA_FORGE = "conda-forge"

Command = tuple[str, ...]


@dataclass(frozen=True)
class Lines:
    commands: tuple[Command, ...]
    index: str  # the address of the pip index or the conda channel that has the files
    caveats: tuple[str, ...]  # what may go wrong with the dependencies
    project_file: str = ""  # pyproject.toml or pixi.toml
    entries: str = ""  # for that file, in place of the commands

    @property
    def command(self) -> str:
        return " && ".join(map(shlex.join, self.commands))


@dataclass(frozen=True)
class Writer:
    root: str  # the address of the dist or the site, with no final slash
    environ: Mapping[str, str]

    def lines(self, needs: fit.Needs, host: fit.Host, extras: Sequence[str] = ()) -> Lines:
        if INSTALLERS[host.installer] == "conda":
            return self._for_conda(needs, host)
        return self._for_wheels(needs, host, extras)

    def _for_wheels(self, needs: fit.Needs, host: fit.Host, extras: Sequence[str]) -> Lines:
        """Each member is pinned by its address and its hash, so that no index can outbid it."""
        choice = needs.members[0]
        names = [_with_extras(choice.name, extras), *(member.name for member in needs.members[1:])]
        words = []
        for name, member in zip(names, needs.members, strict=True):
            address = member.url or f"{self.root}/{quote(member.path)}"
            words.append(f"{name} @ {address}#sha256={member.sha256}")
        torch = None
        if not host.torch:
            torch = torch_builds.choose(needs.requirements, choice.cuda, min(host.sms), platform=choice.platform)
        if torch:
            words.append(torch.requirement)
            words += [f"--find-links={page}" for page in torch_index.links([torch.requirement], self.environ)]

        index = self._index_of(choice)
        caveats = tuple(_caveats(needs, host, torch))
        if host.installer == "pip":
            return Lines((("pip", "install", *words),), index, caveats)
        if any(member.wheel_variant for member in needs.members):  # a project of uv's takes only plain wheels
            return Lines((("uv", "pip", "install", *wheel_variant.UV_OPTIONS, *words),), index, caveats)
        entries = self._pyproject(names, needs.members, torch)
        return Lines((("uv", "pip", "install", *words),), index, caveats, "pyproject.toml", entries)

    def _pyproject(self, names: Sequence[str], members: Sequence[Artifact], torch: torch_builds.Choice | None) -> str:
        """An explicit index serves only the packages that name it."""
        dependencies = [f"{name}=={member.version}" for name, member in zip(names, members, strict=True)]
        sources = {member.name: (f"{members[0].package}-{member.index}", self._index_of(member)) for member in members}
        if torch:
            dependencies.append(torch.requirement)
        if torch and not torch.build.on_pypi:
            label = torch.build.label
            sources[torch_builds.NAME] = (f"pytorch-{label}", f"{torch_index.address(self.environ)}/{label}/")

        lines = ["[project]", f"dependencies = {_toml(dependencies)}", "", "[tool.uv.sources]"]
        lines += [f"{_toml(name)} = {{ index = {_toml(index)} }}" for name, (index, _) in sources.items()]
        for index, url in dict(sources.values()).items():
            lines += ["", "[[tool.uv.index]]", f"name = {_toml(index)}", f"url = {_toml(url)}", "explicit = true"]
        return "\n".join(lines) + "\n"

    def _index_of(self, wheel: Artifact) -> str:
        return f"{self.root}/simple/{quote(wheel.index)}/"

    def _for_conda(self, needs: fit.Needs, host: fit.Host) -> Lines:
        channel = f"{self.root}/conda"
        builds = [member.file_name.removesuffix(".conda").rsplit("-", 2) for member in needs.members]
        caveats = tuple(_caveats(needs, host, torch=None))
        if host.installer != "pixi":
            command = (host.installer, "install", "-c", channel, "-c", _CONDA_FORGE, *map("=".join, builds))
            return Lines((command,), channel, caveats)

        cuda = _oldest_cuda(needs.members)  # pixi solves for the driver that it is told of, and not for the real one
        commands = (
            ("pixi", "workspace", "system-requirements", "add", "cuda", cuda),
            ("pixi", "workspace", "channel", "add", "--prepend", "--no-install", channel),
            ("pixi", "add", *(f"{name} =={version} {build}" for name, version, build in builds)),
        )
        platform = facts.PLATFORMS[needs.members[0].platform].conda_subdir
        lines = ["[workspace]", f"channels = {_toml([channel, _CONDA_FORGE])}", f"platforms = {_toml([platform])}"]
        lines += ["", "[system-requirements]", f"cuda = {_toml(cuda)}", "", "[dependencies]"]
        for name, version, build in builds:
            lines.append(f"{_toml(name)} = {{ version = {_toml(f'=={version}')}, build = {_toml(build)} }}")
        return Lines(commands, channel, caveats, "pixi.toml", "\n".join(lines) + "\n")


def can_take(installer: str, artifact: Artifact) -> bool:
    """Whether the file is in a form that the installer reads."""
    return artifact.format == INSTALLERS[installer] and not fit.installer_objection(artifact, installer)


def _caveats(needs: fit.Needs, host: fit.Host, torch: torch_builds.Choice | None) -> Iterator[str]:
    choice, *dependencies = needs.members
    kind = "wheel" if choice.format == "wheel" else "package"
    for member in dependencies:
        if reason := fit.objection(member, host):
            yield f"the {kind} needs {member.name}, which does not fit this machine: {reason}"
    for name in needs.absent:
        yield (
            f"no {kind} of {name} here goes with this one, "
            f"so {host.installer} will take whatever an index has under that name"
        )
    if needs.torch is None:
        return
    major = facts.major_of(choice.cuda)
    if host.torch and not host.torch_cuda:
        yield f"the {kind} needs PyTorch, and the installed one has no CUDA: install one for CUDA {major}"
    if torch and not all(map(torch.build.runs_on, host.sms)):
        yield f"no known build of PyTorch for CUDA {major} that the wheel allows runs on this GPU"
    if choice.format == "wheel" and not host.torch and not torch:
        yield f"no known build of PyTorch that the wheel allows is for CUDA {major}: install one first"


def _oldest_cuda(members: Sequence[Artifact]) -> str:
    return max((facts.oldest_cuda(each.cuda, each.audit.min_driver) for each in members), key=facts.version_key)


def _with_extras(name: str, extras: Sequence[str]) -> str:
    return f"{name}[{','.join(extras)}]" if extras else name


def _toml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
