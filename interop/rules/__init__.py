"""The rule library: a module for each family of functions."""
