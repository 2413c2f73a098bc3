"""Applying a call, and the other public functions."""
