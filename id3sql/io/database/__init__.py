"""Tables in DuckDB, PostgreSQL, SQLite and SQL warehouses."""
