"""The in-place backend: SELECTs over the user's own table."""
