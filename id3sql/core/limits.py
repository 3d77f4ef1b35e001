"""The stated limits. Each has a refusal that names the remedy; docs/limits.md gives the reasons."""

MAX_COLUMNS = 10_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 1_000_000
MAX_TEXT_MB = 64  # Of a column's distinct values.
MAX_NODES = 20_000_000
MAX_SQL_BRANCHES = 500_000  # In all of an exported query's new columns together.
MAX_BINS = 65_535
MAX_TARGET = 1e120  # Of a regression label, whose squares are summed.
