"""A host rule under `jax.jit`, on 8 elements, beside other bridges from NumPy code to JAX.

Each is optional, and is in requirements/bridges.txt.
"""

import importlib.util
import tempfile
from pathlib import Path

import jax
import numpy as np
from steps import Jax
from timing import duration, print_table, side_by_side

import interop

JAX = Jax()
X = np.linspace(0.1, 1, 8)

ours = interop.primitive(lambda x: np.tanh(x), host=True, elementwise=True)
ours.rrule(lambda x: (y := np.tanh(x), lambda dy: dy * (1 - y * y)))

TESSERACT = """
import numpy as np
from pydantic import BaseModel
from tesseract_core.runtime import Array, Differentiable, Float64, ShapeDType

class InputSchema(BaseModel):
    x: Differentiable[Array[(None,), Float64]]

class OutputSchema(BaseModel):
    y: Differentiable[Array[(None,), Float64]]

def apply(inputs):
    return OutputSchema(y=np.tanh(inputs.x))

def abstract_eval(abstract_inputs):
    return {"y": ShapeDType(shape=abstract_inputs.x.shape, dtype="float64")}

def vector_jacobian_product(inputs, vjp_inputs, vjp_outputs, cotangent_vector):
    return {"x": cotangent_vector["y"] * (1 - np.tanh(inputs.x) ** 2)}
"""


def tesseract_jax():
    from tesseract_core import Tesseract
    from tesseract_jax import apply_tesseract

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tesseract_api.py")
        path.write_text(TESSERACT)
        tesseract = Tesseract.from_tesseract_api(path)
    return lambda x: apply_tesseract(tesseract, {"x": x})["y"]


def advect():
    from advect.interop.jax import wrap

    return wrap(lambda x: np.tanh(x), result_shape_dtypes=jax.ShapeDtypeStruct(X.shape, X.dtype))


def jaxbind():
    from jaxbind import get_nonlinear_call

    def value(out, args, options):
        out[0][()] = np.tanh(args[0])

    def linear(out, args, options):
        out[0][()] = args[1] * (1 - np.tanh(args[0]) ** 2)

    def shapes(*args, **options):
        return ((args[0].shape, args[0].dtype),)

    f = get_nonlinear_call(value, (linear, linear), shapes, shapes)
    return lambda x: f(x)[0]


def jitted(f):
    return JAX.reverse(lambda x: f(x).sum(), JAX.array(X))


def rows():
    for make, target in ((tesseract_jax, 5), (advect, 5), (jaxbind, 1)):
        name = make.__name__.replace("_", "-")
        if importlib.util.find_spec(make.__name__):
            a, b = side_by_side(jitted(ours), jitted(make()), seconds=3)
            yield name, duration(a), duration(b), f"{b / a:.2f}x", f"{target}x"
        else:
            yield name, "", "not installed", "", f"{target}x"


def main():
    print_table(("Against", "Ours", "Theirs", "Speed", "Target"), rows())


if __name__ == "__main__":
    main()
