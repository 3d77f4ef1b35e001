"""File readers, and type inference for columns of text."""
