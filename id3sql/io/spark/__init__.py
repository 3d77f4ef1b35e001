"""Spark DataFrames, through only what Spark Connect has."""
