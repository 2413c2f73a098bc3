"""interop's rules as autograd functions."""

from interop.adapter import registration, require_engine

require_engine("autograd")

from interop_autograd._engine import engine  # noqa: E402

register, register_all = registration(engine)

__all__ = ["engine", "register", "register_all"]
