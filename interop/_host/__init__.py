"""Running host code, on NumPy arrays, for any engine."""
