"""Compiled loops over rows of codes: histograms, splits, growth and prediction."""
