"""A digest of gpukiln itself, which is part of every fingerprint. A checkout changes its code and not its version."""

from functools import cache
from importlib import metadata
from pathlib import Path

from zlib_ng import zlib_ng

import gpukiln
from gpukiln.core import files

# The libraries whose output ends up in an artifact.
_LIBRARIES = ("auditwheel", "cibuildwheel", "jinja2", "packaging", "zlib-ng", "zstandard")
# Only an installed gpukiln has these folders. A conda package's fingerprint takes the recipes by their text.
_TEMPLATES = ("data/recipes/", "data/ci/")


@cache
def tool_digest() -> str:
    versions = {library: metadata.version(library) for library in _LIBRARIES}
    versions["libz-ng"] = str(zlib_ng.ZLIBNG_RUNTIME_VERSION)  # a distribution links the host's
    return files.digest(code_digest(), versions)


def code_digest() -> str:
    """Hash every file of the package, so that no list of the ones that matter can go out of date."""
    package = Path(gpukiln.__file__).parent
    hashes = {}
    for path in package.rglob("*"):
        name = path.relative_to(package).as_posix()
        if path.parent.name == "__pycache__" or name.startswith(_TEMPLATES):
            continue
        if path.is_file():
            hashes[name] = files.sha256_file(path)
    return files.digest(hashes)
