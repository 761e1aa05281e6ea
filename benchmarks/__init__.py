"""Timings, and the comparison of the methods. Run each from the repository as `python -m benchmarks.NAME`."""
