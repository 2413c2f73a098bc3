"""interop's rules as autograd functions."""

from interop.adapter import importing_engine, registration

with importing_engine("autograd"):
    from interop_autograd._engine import AutogradEngine, engine

register, register_all = registration(engine)

__all__ = ["AutogradEngine", "engine", "register", "register_all"]
