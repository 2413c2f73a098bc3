"""A report for the terminal, for a browser, and for other programs."""
