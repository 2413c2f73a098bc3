"""interop's rules as torch functions."""

from interop.adapter import importing_engine, registration

with importing_engine("torch"):
    from interop_torch._engine import engine
    from interop_torch._override import override

register, register_all = registration(engine)

__all__ = ["engine", "override", "register", "register_all"]
