"""Running one rule, in either mode, on flat lists of arrays. A zero tangent is None."""
