"""Files, frames and database tables."""
