"""interop's rules as torch functions."""

from interop.adapter import registration, require_engine

require_engine("torch")

from interop_torch._engine import engine  # noqa: E402

register, register_all = registration(engine)

__all__ = ["engine", "register", "register_all"]
