"""Trees of values, as interop sees the arguments of a primitive.

Tuples, lists, dicts, namedtuples, dataclasses and the engines' own containers are opened, and all
else is a leaf, None included.
"""

from interop._values.trees import Structure, flatten, leaf_paths, unflatten

__all__ = ["Structure", "flatten", "leaf_paths", "unflatten"]
