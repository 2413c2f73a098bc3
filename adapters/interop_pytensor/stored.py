"""The names by which a pickled graph, such as a PyMC model, refers to this package.

As with `interop.stored`, they stay where they are in every later release.
"""

from interop_pytensor._function import Function
from interop_pytensor._op import Operation
from interop_pytensor._programs import Again, Linearize, Pull, Push, Resume, Value

__all__ = ["Again", "Function", "Linearize", "Operation", "Pull", "Push", "Resume", "Value"]

for _name in __all__:
    globals()[_name].__module__ = __name__
