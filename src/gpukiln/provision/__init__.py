"""Fetching locked packages and installing them into environments under GPUKILN_HOME."""
