"""The symbols of a binary that the loader will not find. Where the audit cannot know, it takes one to be there."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from gpukiln.audit import host_symbols, policy
from gpukiln.audit.contents import Binary, Contents, Expectation
from gpukiln.audit.outside_needs import DRIVER_LIBRARY
from gpukiln.model import facts

PYTHON_SYMBOL = re.compile(r"_?Py")

_CXX_RUNTIME = r"""
    __cxa_ | __gxx_ | __dynamic_cast | __once_proxy | _Unwind_ | __[a-z]+[dhstx][fic]\d?$  # the last, such as __divti3
    | _Z (?: T[VISTHhvn_0-9]+ | GV )? P? K? (?: N [VK]* )? (?: S[tabsiod] | 9__gnu_cxx | 10__cxxabiv1 )
    | _Z (?: n[wa] | d[la] | T[IS] P? K? [a-zD] )
"""
_NVIDIA = r"""
    (?: cu[a-z]+ | cuFile | cuObj | nv[a-z]* | npp[is]? | p?nccl ) [A-Z]
    | __cuda | __nv | NVPW_ | fftwf?_
    | (?: _Z \D* \d+ )? (?: cudnn | nvshmem )  # these have C++ names too
"""
# How the names start that a library may define, by the start of its soname. Each of these gives them all a version.
_VERSIONED = {
    "libstdc++.": re.compile(_CXX_RUNTIME, re.VERBOSE),
    "libgcc_s.": re.compile(r"_Unwind_|__(?!cxa_|gxx_|cuda)"),
    "libatomic.": re.compile(r"_*atomic_"),
    "libgomp.": re.compile(r"omp_|GOMP_|acc_|GOACC_"),
    "libmvec.": re.compile(r"_ZGV[a-e]"),
    "libcudart.": re.compile(r"(__)?cuda[A-Z]"),
}
_IN_THE_DRIVER = re.compile(r"cu[A-Z]|nvml|cuvid|NvEnc|NvOF|optix")
_WITH_NVIDIAS = re.compile(f"{_NVIDIA} | {_CXX_RUNTIME}", re.VERBOSE)  # such a library may bring libstdc++


def undefined(contents: Contents, expect: Expectation) -> Iterator[tuple[Binary, list[str]]]:
    """Yield each library that imports symbols which nothing defines, with their names."""
    for binary in contents.binaries:
        if binary.elf.is_program:  # the linker has refused these already
            continue
        names = _not_in_artifact(binary, contents)
        if names:
            names = _not_outside(names, binary, _outside_sonames(binary, contents), expect)
        if names:
            yield binary, sorted(names)


def _not_in_artifact(binary: Binary, contents: Contents) -> set[str]:
    """The names that neither Python, glibc, a library that the linker saw, nor any file of the artifact defines."""
    names = set()
    for name, library, _ in binary.elf.lookups:
        if library and library not in contents.places_by_file_name:
            continue
        if PYTHON_SYMBOL.match(name) or name in host_symbols.of_glibc():
            continue
        if name in host_symbols.of_librt() and _may_load_librt(binary, contents):
            continue
        names.add(name)
    for nearest_first in (loaded_together(binary, contents), contents.binaries):
        for other in nearest_first:
            if not names:
                return names
            names = {name for name in names if name not in other.elf.definitions}
    return names


def _may_load_librt(binary: Binary, contents: Contents) -> bool:
    """Whether it comes with librt, or with some library from outside that may need it, as cudart does."""
    outside = _outside_sonames(binary, contents)
    return host_symbols.LIBRT in outside or not all(map(policy.LANGUAGE_RUNTIME.fullmatch, outside))


def loaded_together(binary: Binary, contents: Contents) -> list[Binary]:
    """The artifact's files that need this one, directly or not, and all that they and it need."""
    users = {binary.name: binary}
    queue = [binary]
    for needed in queue:  # grows as it is walked
        for user in contents.users_of.get(needed.name, ()):
            if user.name not in users:
                users[user.name] = user
                queue.append(user)

    group = dict(users)
    for user in queue:
        for soname in user.elf.needed:
            for library in contents.binaries_by_file_name.get(posixpath.basename(soname), ()):
                if library.name not in group:
                    group[library.name] = library
                    queue.append(library)
    return list(group.values())


def _outside_sonames(binary: Binary, contents: Contents) -> set[str]:
    """The libraries from outside the artifact that are loaded with this binary."""
    needed = {soname for member in loaded_together(binary, contents) for soname in member.elf.needed}
    return needed.difference(contents.binaries_by_file_name)


def _not_outside(names: set[str], binary: Binary, sonames: Iterable[str], expect: Expectation) -> set[str]:
    """Those of the names that none of these libraries can have, nor any that they need in turn."""
    seen_by_linker = {soname for soname, _ in binary.elf.versions}
    queue = sorted(sonames)
    for soname in queue:  # grows as it is walked
        versioned = next((pattern for start, pattern in _VERSIONED.items() if soname.startswith(start)), None)
        if versioned:
            if soname not in seen_by_linker:  # else the import would have a version, had the symbol been there
                names = _unlike(versioned, names)
        elif policy.LANGUAGE_RUNTIME.fullmatch(soname):
            continue
        elif DRIVER_LIBRARY.fullmatch(soname):
            names = _unlike(_IN_THE_DRIVER, names)
        elif expect.linked_against and (library := expect.linked_against(soname)):
            names = {name for name in names if name not in library.definitions}
            queue += [needed for needed in library.needed if needed not in queue]
        elif facts.libraries_with_soname(soname):
            names = _unlike(_WITH_NVIDIAS, names)
        else:
            return set()
        if not names:
            break
    return names


def _unlike(pattern: re.Pattern[str], names: set[str]) -> set[str]:
    return {name for name in names if not pattern.match(name)}
