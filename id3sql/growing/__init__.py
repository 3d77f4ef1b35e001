"""From an encoded table to trees."""
