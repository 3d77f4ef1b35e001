"""SQL text, built by pure functions."""
