"""Benchmarks. Each shows its targets as ratios within one run."""
