"""Write src/gpukiln/data/matrix.schema.json from the matrix reader's key tables and the CUDA facts.

Run it as `python scripts/update_schema.py` after changing a key or data/cuda.toml. A test fails until you do.
"""

import json
from collections.abc import Iterable
from typing import Any, get_args

from gpukiln.core.package_files import DATA
from gpukiln.matrix import (
    ci_section,
    conda_section,
    downloads,
    exclude_rule,
    facts_section,
    loader,
    package_origin,
    packages,
    parsers,
    resources,
    targets,
    testing_section,
    versions,
)
from gpukiln.matrix.keys import Key, KeyTable
from gpukiln.model import AUDIT_RULES, Abi, Kernels, Linkage, Naming, facts

Schema = dict[str, Any]

SCHEMA_FILE = DATA / "matrix.schema.json"
TEXT = {"type": "string"}
TEXT_OR_NUMBER = {"type": ["string", "number"]}


def ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def any_of(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def enum(words: Iterable[str]) -> Schema:
    return {"enum": list(words)}


def one_or_list(item: Schema) -> Schema:
    """One item, a list of them, or nothing."""
    return any_of(item, {"type": ["array", "null"], "items": item})


def versions_like(examples: Iterable[object]) -> Schema:
    """Versions that an editor offers without demanding them, since the reader takes many other spellings."""
    return one_or_list({**TEXT_OR_NUMBER, "examples": list(examples)})


def by_cuda(value: Schema) -> Schema:
    """One value for every CUDA, or a mapping from release or major version to value."""
    mapping = {
        "type": "object",
        "propertyNames": {"pattern": r"^\d+(\.\d+)?$"},
        "additionalProperties": value,
    }
    return any_of(value, mapping)


# What each `Key.shape` stands for.
SHAPES: dict[str, Schema] = {
    "text": TEXT,
    "text, not empty": {**TEXT, "minLength": 1},
    "text or number": TEXT_OR_NUMBER,
    "texts": ref("strings"),
    "flag": {"type": "boolean"},
    "count": {"type": "integer", "minimum": 0},
    "sha256": ref("sha256"),
    # Axes
    "cuda releases": ref("cudas"),
    "python versions": ref("pythons"),
    "torch releases": ref("torches"),
    "sms": ref("sms"),
    "sms by cuda": by_cuda(ref("sms")),
    "formats": ref("formats"),
    "linkages": ref("linkages"),
    "platform": {**TEXT, "examples": list(versions.PLATFORMS)},
    "platforms": one_or_list({**TEXT, "examples": list(versions.PLATFORMS)}),
    "linkages or none": one_or_list(enum(get_args(Linkage))),
    # The top level
    "schema version": {"const": loader.SCHEMA_VERSION},
    "packages": {
        "type": "object",
        "minProperties": 1,
        "propertyNames": {"pattern": f"^{parsers.NAME_PATTERN}$"},
        "additionalProperties": ref("package"),
    },
    "excludes": one_or_list(ref("exclude")),
    "naming": enum(get_args(Naming)),
    "epoch": {"type": "integer", "minimum": loader.EPOCHS.start},
    "nccl sources by cuda": by_cuda(ref("ncclSources")),
    "runners": one_or_list(ref("runner")),
    "ci section": ref("ci"),
    "facts section": ref("facts"),
    "described cudas": {"type": "object", "additionalProperties": ref("describedCuda")},
    "described torches": {"type": "object", "additionalProperties": ref("describedTorch")},
    "minutes": {"type": "integer", "minimum": ci_section.MIN_MINUTES, "maximum": ci_section.MAX_MINUTES},
    "days": {"type": "integer", "minimum": 1, "maximum": ci_section.MAX_DAYS},
    "shards": any_of({"type": "integer", "minimum": 1, "maximum": ci_section.MAX_SHARDS}, {"const": "auto"}),
    "schedule": enum(ci_section.SCHEDULES),
    # A package
    "sdist": any_of(TEXT, ref("sdist")),
    "git source": ref("git"),
    "downloads": one_or_list(any_of(TEXT, ref("downloadedFile"), ref("downloadedRepository"))),
    "kernels": enum(get_args(Kernels)),
    "libraries": one_or_list(enum(packages.LIBRARIES)),
    "abi": enum(get_args(Abi)),
    "cpu": one_or_list(enum(facts.CPU_LEVELS)),
    "variables": {
        "type": ["object", "null"],
        "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
    },
    "backend settings": {
        "type": ["object", "null"],
        "additionalProperties": one_or_list({"type": ["string", "number", "boolean"]}),
    },
    "conda section": ref("conda"),
    "conda origin": enum(conda_section.ORIGINS),
    "conda names": {"type": "object", "additionalProperties": {"type": ["string", "null"]}},
    "test section": ref("test"),
    "command": one_or_list(TEXT_OR_NUMBER),
    "waivers": one_or_list(ref("waiver")),
    "size": {"type": ["string", "integer"]},
    "audit rule": enum(AUDIT_RULES),
    "system libraries": one_or_list(any_of(TEXT, ref("systemLibrary"))),
}


def key_schema(key: Key) -> Schema:
    schema: Schema = {}
    if key.description:
        schema["description"] = key.description
    schema.update(SHAPES[key.shape])
    if key.default is not None:
        schema["default"] = key.default
    return schema


def section(keys: KeyTable, **keywords: object) -> Schema:
    """A mapping with the keys of one table and no others. `keywords` add to its schema, or override it."""
    schema: Schema = {"type": "object", "additionalProperties": False}
    required = [name for name, key in keys.items() if key.required]
    if required:
        schema["required"] = required
    schema["properties"] = {name: key_schema(key) for name, key in keys.items()}
    return schema | keywords


def definitions() -> dict[str, Schema]:
    origins = [{"required": [key]} for key in package_origin.ORIGIN_KEYS]
    source_kinds = [{"required": [kind, *needs]} for kind, needs in resources.NCCL_SOURCE_KINDS.items()]
    return {
        "cudas": versions_like(versions.CUDAS),
        "pythons": versions_like(versions.PYTHONS),
        "torches": versions_like(versions.TORCHES),
        "sms": versions_like(targets.buildable_sms()),
        "linkages": one_or_list(enum(versions.LINKAGES)),
        "formats": one_or_list(enum(versions.FORMATS)),
        "strings": one_or_list(TEXT),
        "sha256": {**TEXT, "pattern": "^[0-9A-Fa-f]{64}$"},
        "package": section(packages.PACKAGE_KEYS, oneOf=origins),
        "sdist": section(package_origin.SDIST_KEYS),
        "git": section(package_origin.GIT_KEYS),
        "downloadedFile": section(downloads.FILE_KEYS),
        "downloadedRepository": section(downloads.REPOSITORY_KEYS),
        "conda": section(conda_section.CONDA_KEYS),
        "test": section(testing_section.TEST_KEYS),
        "waiver": section(packages.WAIVER_KEYS),
        "systemLibrary": section(packages.SYSTEM_LIBRARY_KEYS),
        "exclude": section(exclude_rule.EXCLUDE_KEYS, minProperties=1),
        "ncclSources": one_or_list(ref("ncclSource")),
        "ncclSource": section(resources.NCCL_SOURCE_KEYS, oneOf=source_kinds),
        "runner": section(resources.RUNNER_KEYS),
        "facts": section(facts_section.FACTS_KEYS),
        "describedCuda": section(facts_section.CUDA_KEYS),
        "describedTorch": section(facts_section.TORCH_KEYS),
        "ci": section(ci_section.CI_KEYS, type=["object", "null"]),
    }


def schema_text() -> str:
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$comment": "Written by scripts/update_schema.py. Edit the key tables in gpukiln/matrix, not this file.",
        "title": "gpukiln matrix",
        "description": "What gpukiln builds. gpukiln plan checks more than this schema can.",
        **section(loader.TOP_KEYS, required=["packages"]),
        "patternProperties": {f"^{loader.IGNORED_PREFIX}": {"description": "Ignored: a place for YAML anchors."}},
        "$defs": definitions(),
    }
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text(), encoding="utf-8")
