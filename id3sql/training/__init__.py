"""From a backend to finished trees: the level loop, pruning, smoothing and held-out scores."""
