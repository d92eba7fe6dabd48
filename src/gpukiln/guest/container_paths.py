"""Where things are in a build container. The paths are the same on every machine, so that objects can be reused."""

BASE = "/opt/kiln/base"
CODE = "/opt/kiln/code"
CONDA_BUILD = "/opt/kiln/conda-build"
CUDA_HOME = "/usr/local/cuda"
EMULATOR = "/opt/kiln/emulator"
MEMBERS = "/opt/kiln/members"
NCCL = "/opt/kiln/nccl"
OBJECTS = "/opt/kiln/objects"
PYTHONS = "/opt/python"
REQUIRES = "/opt/kiln/requires"
RUN = "/opt/kiln/run"
SLOTS = "/opt/kiln/slots"
SYSTEM = "/opt/kiln/system"
TOOLCHAIN = "/opt/kiln/toolchain"
TOOLS = "/opt/kiln/tools"
TORCH = "/opt/kiln/torch"

SETTINGS = "cell.marshal"  # in RUN. Importing json would double the time that the wrapper takes to start
MARSHAL_VERSION = 2  # every Python reads it, and equal values give equal bytes
SITES = (MEMBERS, TORCH, REQUIRES)  # folders of unpacked wheels, on the build's sys.path
LOCKED = (BASE, CODE, CUDA_HOME, TOOLCHAIN)  # read-only, and known by the toolchain's digest
FRONTEND = f"{RUN}/frontend.sh"  # stands for python -m build
GCC_SPECS = f"{RUN}/gcc.specs"  # the toolchain's GCC reads it, however it is started
TRACER = f"{CODE}/lib/tracer.so"
