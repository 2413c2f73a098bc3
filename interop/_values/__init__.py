"""Trees, tangents, and taking the arrays out of arguments."""
