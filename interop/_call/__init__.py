"""One call of a primitive, and what an engine provides for it."""
