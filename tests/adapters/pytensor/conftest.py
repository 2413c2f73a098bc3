"""These tests have an environment of their own: see `python dev.py pytensor`."""

from importlib.util import find_spec

if not find_spec("pytensor"):
    collect_ignore_glob = ["test_*.py"]
