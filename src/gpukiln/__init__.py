"""Build, audit, GPU-test and publish CUDA wheels and conda packages from one matrix.yaml."""

__all__ = ["__version__"]
__version__ = "0.1.0"
