"""scikit-build-core, with SOK_NO_COMPILE and an sdist that holds the build kit itself instead of a link to it."""

import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from cudakit import KitError, flag
from scikit_build_core import build

Settings = dict[str, str | list[str]] | None

_SOURCES = ["CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml", "_build", "benchmarks", "csrc", "src", "tests"]
_NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.so")


def _settings(given: Settings) -> Settings:
    """Switch CMake off for a pure Python install."""
    try:
        pure = flag(os.environ, "SOK_NO_COMPILE")
    except KitError as error:
        sys.exit(f"error: {error}")
    return {**(given or {}), "wheel.cmake": "false"} if pure else given


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_wheel(_settings(config_settings))


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_editable(_settings(config_settings))


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    return build.prepare_metadata_for_build_wheel(metadata_directory, _settings(config_settings))


def prepare_metadata_for_build_editable(metadata_directory: str, config_settings: Settings = None) -> str:
    return build.prepare_metadata_for_build_editable(metadata_directory, _settings(config_settings))


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    return build.build_wheel(wheel_directory, _settings(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return build.build_editable(wheel_directory, _settings(config_settings), metadata_directory)


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """Pack a copy of the sources in which links have become files."""
    target = str(Path(sdist_directory).resolve())
    with TemporaryDirectory() as stage:
        for name in _SOURCES:
            if Path(name).is_dir():
                shutil.copytree(name, Path(stage, name), ignore=_NOT_SOURCE)
            else:
                shutil.copy2(name, stage)
        with chdir(stage):
            return build.build_sdist(target, config_settings)
