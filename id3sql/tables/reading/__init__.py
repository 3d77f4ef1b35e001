"""The stages behind `open_file`: bytes, then rows of cells under a header, then typed columns."""
