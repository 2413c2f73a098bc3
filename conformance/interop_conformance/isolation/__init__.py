"""Runs checks in worker processes, so that a rule which hangs or crashes fails alone."""
