"""Measurements of training itself, for `gpu-check` and the benchmarks."""
