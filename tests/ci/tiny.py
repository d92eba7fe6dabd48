"""The package that the replayed workflows build."""

from gpukiln.kit import kit_files

FILES = {
    "pyproject.toml": """
[build-system]
requires = ["setuptools>=77"]
build-backend = "cudakit.backend"
backend-path = ["_build"]

[project]
name = "tiny"
version = "1.0"

[tool.setuptools]
packages = ["tiny"]
""",
    "setup.py": 'from cudakit import SharedLibrary, setup\nsetup(SharedLibrary("tiny.libtiny", ["tiny.cu"]))\n',
    "tiny.cu": '__global__ void fill(int *out) { *out = 7; }\nextern "C" int seven() { return 7; }\n',
    "tiny/__init__.py": 'import ctypes\nlibrary = ctypes.CDLL(__path__[0] + "/libtiny.so")\n',
    "tests/test_tiny.py": """
import ctypes, pytest, tiny

def test_library():
    assert tiny.library.seven() == 7

@pytest.mark.gpu
def test_driver():
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
""",
}


def write(repository, folder, changes=None):
    for name, text in (FILES | (changes or {})).items():
        repository.write(f"{folder}/{name}", text)
    for name, path in kit_files().items():
        repository.write(f"{folder}/_build/cudakit/{name}", path.read_bytes())
