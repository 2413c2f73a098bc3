"""interop's rules as JAX functions."""

from interop.adapter import registration, require_engine

require_engine("jax")

from interop_jax._closure_cache import closure_cache  # noqa: E402
from interop_jax._engine import engine  # noqa: E402

register, register_all = registration(engine)

__all__ = ["closure_cache", "engine", "register", "register_all"]
