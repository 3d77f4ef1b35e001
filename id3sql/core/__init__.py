"""Plain data and the rules on it. It imports no other layer."""
