"""conda-build's own test: each top-level package imports. `gpukiln test` goes further, and runs the project's tests."""

import importlib
import importlib.metadata
import os

paths = importlib.metadata.files(os.environ["PKG_NAME"]) or []
modules = {path.parts[0].partition(".")[0] for path in paths if path.suffix in (".py", ".so") and len(path.parts) == 1}
packages = {path.parts[0] for path in paths if path.parts[1:] == ("__init__.py",)}
if not paths:
    raise SystemExit("the package installed no files")
for name in sorted(modules | packages):
    importlib.import_module(name)
