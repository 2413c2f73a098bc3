"""interop's rules as torch functions."""

from interop.adapter import registration, require_engine

require_engine("torch")

from interop_torch._engine import engine  # noqa: E402
from interop_torch._override import override  # noqa: E402

register, register_all = registration(engine)

__all__ = ["engine", "override", "register", "register_all"]
