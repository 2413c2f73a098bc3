"""Errors, specs, the operations of an array library, and finding engines."""
