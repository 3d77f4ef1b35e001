"""Where the work runs: Spark, or this process with DuckDB."""
