"""The examples are imported as their scripts import each other: from their own folder."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "docs" / "examples"))


@pytest.fixture
def spy(monkeypatch):
    """`spy(owner, name, note)` lists `note(*args)` for each call of a package's own function."""
    calls = []

    def watch(owner, name, note=lambda *args: 1):
        original = getattr(owner, name)

        def watched(*args, **kwargs):
            calls.append(note(*args))
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, watched)
        return calls

    return watch
