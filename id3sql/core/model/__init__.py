"""Trees as arrays, their conditions, and metrics."""
