"""id3sql beside its peers. `python -m benchmarks` runs the matrix of docs/benchmarks.md."""
