"""interop's rules as JAX functions."""

from interop.adapter import importing_engine, registration

with importing_engine("jax"):
    from interop_jax._closure_cache import closure_cache
    from interop_jax._engine import engine

register, register_all = registration(engine)

__all__ = ["closure_cache", "engine", "register", "register_all"]
