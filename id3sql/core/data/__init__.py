"""Column types, profiles, bins and codes."""
