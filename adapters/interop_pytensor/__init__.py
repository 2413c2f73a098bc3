"""interop's rules as PyTensor operations, and so as parts of PyMC models."""

from interop.adapter import importing_engine, registration

with importing_engine("pytensor"):
    from interop_pytensor import _rewrites, _vectorize, stored  # noqa: F401  They register.
    from interop_pytensor._engine import engine

register, register_all = registration(engine)

__all__ = ["engine", "register", "register_all"]
