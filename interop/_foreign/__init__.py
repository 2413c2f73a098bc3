"""One engine's function as a primitive of the others."""
