"""How each SQL dialect spells names and values."""
