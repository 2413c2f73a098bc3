"""The Array API on torch."""

from array_api_compat.torch import *  # noqa: F403
