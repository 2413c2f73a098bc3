"""The Python objects that users' code reaches: reading them, copying them, and seeing edits."""
