"""Text, rules and pictures, drawn from the stored counts."""
