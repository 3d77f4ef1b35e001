"""Files and frames in; column kinds, bins and codes."""
