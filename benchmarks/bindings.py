"""Compare each example in docs/examples with its package's own torch or JAX binding.

    pip install -r requirements/examples.txt -r requirements/peers.txt
    python benchmarks/bindings.py

Prints the Markdown table of docs/real-libraries.md. Both sides' values and gradients are compared
before they are timed, in turns. A binding that does not import is named and left out.
"""

# The bindings are optional, and have no types.
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import ast
import importlib
import io
import os
import platform
import sys
import time
import tokenize
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("OMP_NUM_THREADS", "1")
EXAMPLES = Path(__file__).resolve().parents[1] / "docs" / "examples"
sys.path.insert(0, str(EXAMPLES))

import cone_program  # noqa: E402
import harmonics  # noqa: E402
import jax  # noqa: E402
import nufft  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
import transport  # noqa: E402
from steps import ENGINES  # noqa: E402
from timing import to_numpy  # noqa: E402

import interop  # noqa: E402
from interop import Array  # noqa: E402

jax.config.update("jax_enable_x64", True)

Function = Callable[..., Any]


class Case(NamedTuple):
    """One real scalar loss of `args`, through the example and through the binding."""

    task: str
    engine: str
    ours: Function
    theirs: Function
    args: Sequence[Array]
    tolerance: float
    binding_jits: bool = True


def power(y: Array) -> Array:
    """A loss whose cotangent is dense and is not a multiple of `y`."""
    xp = interop.namespace(y)
    return xp.sum(xp.real(y * xp.conj(y + 1)))


def nufft_cases(engine: str, scale: float) -> Iterator[Case]:
    rng, count, shape = np.random.default_rng(0), int(20_000 * scale), (64, 64)
    if engine == "torch":
        from pytorch_finufft.functional import finufft_type1, finufft_type2

        type1 = partial(finufft_type1, output_shape=shape, eps=1e-9, isign=1, modeord=0)
        type2 = partial(finufft_type2, eps=1e-9, isign=-1, modeord=0)
    else:
        import jax_finufft

        def type1(x: Array, c: Array) -> Array:  # type: ignore[misc]
            return jax_finufft.nufft1(shape, c, *x, eps=1e-9)

        def type2(x: Array, f: Array) -> Array:  # type: ignore[misc]
            return jax_finufft.nufft2(f, *x, eps=1e-9)

    points = rng.uniform(-3, 3, (2, count))
    for kind, ours, theirs, size in [
        (1, partial(nufft.nufft1, shape=shape, eps=1e-9), type1, (4, count)),
        (2, partial(nufft.nufft2, eps=1e-9), type2, (4, *shape)),
    ]:
        args = points, rng.normal(size=size) + 1j * rng.normal(size=size)
        task = f"type {kind}, 4 x {count:,} points, 64 x 64 modes"
        yield Case(task, engine, after(power, ours), after(power, theirs), args, 1e-7)


def harmonics_cases(engine: str, scale: float) -> Iterator[Case]:
    binding = importlib.import_module(f"sphericart.{engine}")
    if engine == "torch":
        theirs = binding.SphericalHarmonics(6)
    else:
        theirs = partial(binding.spherical_harmonics, l_max=6)
    rng, count = np.random.default_rng(0), int(10_000 * scale)
    args = rng.normal(size=(count, 3)), rng.normal(size=49)

    def energy(function: Function, xyz: Array, weights: Array) -> Array:
        return power(function(xyz) @ weights)

    def force_loss(function: Function, xyz: Array, weights: Array) -> Array:
        if engine == "jax":
            return power(jax.grad(energy, 1)(function, xyz, weights))
        return power(torch.autograd.grad(energy(function, xyz, weights), xyz, create_graph=True)[0])

    for name, loss in [("forces", energy), ("training on forces", force_loss)]:
        ours = partial(loss, partial(harmonics.harmonics, l_max=6))
        task = f"{name}, {count:,} points, l = 6"
        yield Case(task, engine, ours, partial(loss, theirs), args, 1e-11)


def cone_cases(engine: str, scale: float) -> Iterator[Case]:
    import cvxpy

    n = max(int(50 * scale), 5)
    risk = 1.3 / n**0.5
    A, b, cones = cone_program.portfolio(n, risk)
    x, c = cvxpy.Variable(n), cvxpy.Parameter(n)
    problem = cvxpy.Problem(cvxpy.Minimize(c @ x), [sum(x) == 1, x >= 0, cvxpy.norm(x) <= risk])
    layer = importlib.import_module(f"cvxpylayers.{engine}").CvxpyLayer(
        problem, [c], [x], solver="DIFFCP", solver_args={"eps": cone_program.EPS, "mode": "dense"}
    )
    yield Case(
        f"portfolio of {n} assets",
        engine,
        lambda costs: power(cone_program.solve(A, b, costs, cones=cones)[0] ** 2),
        lambda costs: power(layer(costs)[0] ** 2),
        [np.random.default_rng(0).normal(size=n)],
        1e-6,
        binding_jits=False,
    )


def transport_cases(engine: str, scale: float) -> Iterator[Case]:
    import ot

    rng, n = np.random.default_rng(0), int(300 * scale)
    yield Case(
        f"{n} x {n} costs",
        engine,
        transport.transport_cost,
        lambda a, b, costs: ot.emd2(a / a.sum(), b / b.sum(), costs),
        (rng.uniform(1, 2, n), rng.uniform(1, 2, n), rng.uniform(size=(n, n))),
        1e-11,
    )


def after(outer: Function, inner: Function) -> Function:
    return lambda *args: outer(inner(*args))


class Binding(NamedTuple):
    name: str
    engine: str
    example: str
    cases: Callable[[str, float], Iterator[Case]]
    package: str
    glue: Sequence[str]
    """Its files for this engine, within `package`. Empty where no file has only that job."""


BINDINGS = [
    Binding("pytorch-finufft", "torch", "nufft", nufft_cases, "pytorch_finufft", ["*.py"]),
    Binding(
        "jax-finufft",
        "jax",
        "nufft",
        nufft_cases,
        "jax_finufft",
        ["ops.py", "shapes.py", "lowering.py"],
    ),
    Binding(
        "sphericart-torch",
        "torch",
        "harmonics",
        harmonics_cases,
        "sphericart.torch",
        ["register.py", "spherical_ha*.py"],
    ),
    Binding("sphericart-jax", "jax", "harmonics", harmonics_cases, "sphericart.jax", ["*.py"]),
    Binding(
        "cvxpylayers",
        "torch",
        "cone_program",
        cone_cases,
        "cvxpylayers",
        ["interfaces/diffcp_if.py"],
    ),
    Binding(
        "cvxpylayers", "jax", "cone_program", cone_cases, "cvxpylayers", ["interfaces/diffcp_if.py"]
    ),
    # POT's JAX backend cannot differentiate emd2: it raises TracerArrayConversionError.
    Binding("POT", "torch", "transport", transport_cases, "ot", []),
]


def step(engine: str, loss: Function, args: Sequence[Array], jit: bool = True) -> Function:
    """A function that returns the loss and its gradient in every argument."""
    on_engine = ENGINES[engine]()
    way = on_engine.eager if engine == "jax" and not jit else on_engine.reverse
    return way(lambda arrays: loss(*arrays), [on_engine.array(arg) for arg in args])


def steps(case: Case) -> tuple[Function, Function]:
    ours = step(case.engine, case.ours, case.args)
    return ours, step(case.engine, case.theirs, case.args, case.binding_jits)


def difference(case: Case, ours: Function, theirs: Function) -> float:
    """The largest relative difference in the loss or a gradient. Raises if it is too large."""
    mine, other = to_numpy(ours()), to_numpy(theirs())
    worst = np.max([abs(a - b).max() / abs(b).max() for a, b in zip(mine, other, strict=True)])
    if not worst <= case.tolerance:
        raise AssertionError(f"{case.task} on {case.engine}: the two differ by {worst:.1e}")
    return float(worst)


def best_times(functions: Sequence[Function], repeats: int) -> Array:
    """Each function's best time in milliseconds. They take turns, so noise falls on all alike."""
    times = np.empty((repeats, len(functions)))
    for repeat, side in np.ndindex(times.shape):
        start = time.perf_counter()
        functions[side]()
        times[repeat, side] = time.perf_counter() - start
    return 1e3 * times.min(axis=0)


def code_lines(source: str) -> int:
    """The lines that are not blank, a comment, a docstring or an import."""
    lines: set[int] = set()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.string.strip() and token.type != tokenize.COMMENT:
            lines.update(range(token.start[0], token.end[0] + 1))
    for node in ast.walk(ast.parse(source)):
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and (
            is_text or isinstance(node, ast.Import | ast.ImportFrom)
        ):
            lines -= set(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return len(lines)


def example_lines(name: str) -> int:
    """The example's primitives and rules: all that stands before its inputs and its task."""
    return code_lines((EXAMPLES / f"{name}.py").read_text("utf-8").partition("# ---- ")[0])


def binding_lines(binding: Binding) -> str:
    folder = Path(importlib.import_module(binding.package).__path__[0])
    files = [file for pattern in binding.glue for file in folder.glob(pattern)]
    return str(sum(code_lines(file.read_text("utf-8")) for file in files) or "-")


def rows(binding: Binding, repeats: int) -> Iterator[list[str]]:
    for case in binding.cases(binding.engine, 1):
        sides = steps(case)
        error = difference(case, *sides)
        ours, theirs = best_times(sides, repeats)
        yield [
            f"{binding.name}, {binding.engine.replace('jax', 'JAX')}",
            case.task,
            f"{error:.0e}" if error else "0",
            f"{ours:.1f}",
            f"{theirs:.1f}" + " (no jit)" * (case.engine == "jax" and not case.binding_jits),
            f"{theirs / ours:.2f}x",
            str(example_lines(binding.example)),
            binding_lines(binding),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=20, help="timed steps on each side")
    parser.add_argument("-k", default="", help="only bindings whose name contains this")
    options = parser.parse_args()
    print(
        "| Binding | Task | Difference | interop, ms | Binding, ms | Speedup | Lines | Its lines |"
    )
    print("|---|---|---|--:|--:|--:|--:|--:|")
    missing = []
    for binding in (b for b in BINDINGS if options.k in b.name):
        try:
            importlib.import_module(binding.package)
        except ImportError:
            missing.append(binding.name)
            continue
        for row in rows(binding, options.repeats):
            print(f"| {' | '.join(row)} |", flush=True)
    print(f"\nOn {os.cpu_count()} {platform.machine()} cores,", end=" ")
    print(f"with torch {torch.__version__} and JAX {jax.__version__}.")
    if missing:
        print(f"Not installed, and so not compared: {', '.join(dict.fromkeys(missing))}.")


if __name__ == "__main__":
    main()
