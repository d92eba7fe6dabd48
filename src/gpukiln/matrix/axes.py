"""The axes that multiply a package into cells. The top level sets them, and a package may override each."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gpukiln.matrix import versions
from gpukiln.matrix.document import Node
from gpukiln.matrix.keys import Key, KeyTable
from gpukiln.matrix.known import Known
from gpukiln.matrix.reader import MISSPELT, Fields, Reader
from gpukiln.matrix.targets import WrittenSms, read_by_cuda, read_sm_list
from gpukiln.model import Format, Linkage, facts

AXIS_KEYS: KeyTable = {
    "cuda": Key("cuda releases", 'CUDA releases, such as "12.9".'),
    "sm": Key(
        "sms by cuda",
        "GPU targets, such as 80, 90a, 100f and 120+ptx; or a list for each CUDA release or major.",
    ),
    "python": Key("python versions", 'Python versions, such as "3.12" and "3.14t".'),
    "nccl": Key("linkages", "How NCCL is linked, for the packages whose libraries name it. Default: shared."),
    "formats": Key("formats", "What each cell is packed as. Default: both."),
    "torch": Key(
        "torch releases",
        'PyTorch releases for extensions built with torch.utils.cpp_extension, such as "2.10".',
    ),
    "static_sm": Key("sms by cuda", "GPU targets for the cells with static NCCL. Default: sm."),
    "platform": Key("platforms", "The CPUs to build for. Default: linux-x86_64. linux-aarch64 is cross-built."),
}

# The axes that every package needs, from itself or from the top level, with an example of each.
REQUIRED_AXES = {
    "cuda": '["12.9"]',
    "sm": "[80, 90+ptx]",
    "python": '["3.12"]',
}

_SM_AXES = ("sm", "static_sm")


@dataclass(frozen=True)
class AxisValues:
    """The values of every axis, for the top level or for one package."""

    cuda: tuple[str, ...] = ()
    sm: Mapping[str, WrittenSms] = field(default_factory=dict)
    python: tuple[str, ...] = ()
    nccl: tuple[Linkage, ...] = ("shared",)
    formats: tuple[Format, ...] = versions.FORMATS
    torch: tuple[str, ...] = ()
    static_sm: Mapping[str, WrittenSms] = field(default_factory=dict)
    platform: tuple[str, ...] = (facts.DEFAULT_PLATFORM,)
    nodes: Mapping[str, Node] = field(default_factory=dict)  # where each axis was written


def read_axes(reader: Reader, fields: Fields, inherited: AxisValues) -> AxisValues:
    """Read the axes among some fields. Any other axis keeps its inherited values."""
    overrides: dict[str, Any] = {}
    nodes = {}
    for key, node in fields.items():
        if key in AXIS_KEYS:
            overrides[key] = _read_axis(reader, key, node)
            nodes[key] = node
    if not overrides:
        return inherited
    return dataclasses.replace(inherited, nodes={**inherited.nodes, **nodes}, **overrides)


def _read_axis(reader: Reader, key: str, node: Node) -> object:
    if key in _SM_AXES:
        return read_by_cuda(reader, node, key, lambda sm_list: read_sm_list(reader, sm_list, key))
    return _read_list_axis(reader, key, node)


def _list_axes(known: Known) -> Mapping[str, tuple[Callable[[str], Any], Sequence[str]]]:
    """For each axis that is a plain list: its parser, and all the values that it can have, in the order of the plan."""
    return {
        "cuda": (partial(versions.parse_cuda, known=known), known.cudas),
        "python": (versions.parse_python, versions.PYTHONS),
        "nccl": (versions.parse_linkage, versions.LINKAGES),
        "formats": (versions.parse_format, versions.FORMATS),
        "torch": (partial(versions.parse_torch, known=known), known.torch_releases),
        "platform": (versions.parse_platform, versions.PLATFORMS),
    }


def _read_list_axis(reader: Reader, key: str, node: Node) -> tuple[str, ...]:
    parse, choices = _list_axes(reader.known)[key]
    is_empty = node is not MISSPELT and not reader.items(node)
    if is_empty and key != "torch":
        fix = f"list at least one of: {', '.join(choices)}"
        reader.report(node, f"{key} is empty, which leaves no cell", fix)
    values = reader.words(node, key, parse)
    return tuple(sorted(values, key=choices.index))
