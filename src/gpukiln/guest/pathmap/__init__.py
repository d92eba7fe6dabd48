"""What stands for a container under GPUKILN_ENGINE=none: plain processes, whose paths are translated as they go.

run.py takes the engine's command line, and pathmap.h describes the program that it starts.
"""
