"""The Array API on JAX."""

from jax.numpy import *  # noqa: F403
