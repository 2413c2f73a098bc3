"""interop's rules as autograd functions."""

from interop.adapter import importing_engine, registration

with importing_engine("autograd"):
    from interop_autograd._engine import engine

register, register_all = registration(engine)

__all__ = ["engine", "register", "register_all"]
