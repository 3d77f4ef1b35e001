"""Gradient boosting: its defaults, its rounds, and when they stop."""
