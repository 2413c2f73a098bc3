"""Scores `interop_conformance.check` beside the three engines' gradient checkers.

    python benchmarks/checkers.py [--only rates|variations|speed] [--count N] [--seed N]

Every checker runs at its default tolerances, on first-order reverse mode, on the same NumPy
function and rule wrapped in its own engine's way. The rules are in tests/conformance/.
"""

import argparse
import functools
import platform
import runpy
import statistics
import time
import warnings
from collections import Counter
from pathlib import Path

import autograd.extend
import autograd.test_util
import jax
import jax.test_util
import numpy as np
import torch

import interop
from interop_conformance import check

TESTS = Path(__file__).parent.parent / "tests" / "conformance"


def by_interop(case, seed):
    report = check(case.primitive(), case.x, engines=["autograd"], checks=["vjp"], seed=seed)
    return report.results[0].status


def by_torch(case, seed):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach().numpy().copy()
            return torch.tensor(np.array(case.f(ctx.x)))

        @staticmethod
        def backward(ctx, dy):
            return torch.tensor(np.array(case.vjp(ctx.x, dy.numpy(force=True))))

    x = torch.tensor(case.x, requires_grad=True)
    return "pass" if torch.autograd.gradcheck(Function.apply, x, raise_exception=False) else "fail"


def transposed(case, x, dy):
    """JAX and autograd want the transpose where the cases give the adjoint."""
    return np.conj(case.vjp(np.asarray(x), np.conj(np.asarray(dy))))


def verdict(checker, *args, **kwargs):
    try:
        checker(*args, **kwargs)
    except AssertionError:
        return "fail"
    return "pass"


def by_jax(case, seed):
    @jax.custom_vjp
    def f(x):
        return np.asarray(case.f(np.asarray(x)))

    f.defvjp(lambda x: (f(x), x), lambda x, dy: (transposed(case, x, dy),))
    return verdict(jax.test_util.check_grads, f, (case.x,), order=1, modes=["rev"])


def by_autograd(case, seed):
    f = autograd.extend.primitive(lambda x: case.f(x))
    autograd.extend.defvjp(f, lambda y, x: functools.partial(transposed, case, x))
    np.random.seed(seed)  # noqa: NPY002 (its checker draws from the global generator)
    return verdict(autograd.test_util.check_grads(f, modes=["rev"], order=1), case.x)


CHECKERS = {
    "interop": by_interop,
    "torch `gradcheck`": by_torch,
    "JAX `check_grads`": by_jax,
    "autograd `check_grads`": by_autograd,
}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n")


def share(cases, verdicts, status, exactly=False):
    count = Counter(verdicts[id(case)] for case in cases)[status]
    fraction = count / len(cases)
    return f"{count:,} ({fraction:.1%})" if exactly else f"{fraction:.0%}"


def rates(count, seed):
    families = runpy.run_path(TESTS / "families.py")
    cases = families["generate"](seed, count)
    hard = [
        families["Case"]("", name, functools.partial(f, np), functools.partial(vjp, np), x,
                         mutation=None if is_right else name)
        for name, is_right, f, vjp, x in runpy.run_path(TESTS / "checker_cases.py")["CASES"]
    ]  # fmt: skip
    verdicts = [
        {id(case): checker(case, seed + i) for i, case in enumerate(cases + hard)}
        for checker in CHECKERS.values()
    ]
    right, wrong = [c for c in cases if not c.mutation], [c for c in cases if c.mutation]
    correct = [
        sum(found[id(case)] == ("fail" if case.mutation else "pass") for case in hard)
        for found in verdicts
    ]
    measures = {
        f"Caught, of {len(wrong):,} wrong rules": (wrong, "fail"),
        "Wrong rules left inconclusive": (wrong, "inconclusive"),
        "Wrong rules passed": (wrong, "pass"),
        f"False alarms, of {len(right):,} right rules": (right, "fail"),
        "Right rules left inconclusive": (right, "inconclusive"),
    }
    rows = [
        [name, *(share(c, v, status, True) for v in verdicts)]
        for name, (c, status) in measures.items()
    ]
    table(
        ["", *CHECKERS], [*rows, [f"Right verdicts on {len(hard)} hard cases", *map(str, correct)]]
    )

    rows = []
    for family in dict.fromkeys(case.family for case in cases):
        sides = [[case for case in side if case.family == family] for side in (wrong, right)]
        rows.append([family, *(" / ".join(share(s, v, "fail") for s in sides) for v in verdicts)])
    table(["Caught / false alarms", *CHECKERS], rows)


def variations(count, seed):
    """Faults that the example as given does not show, so no other checker is asked."""
    families, rows = runpy.run_path(TESTS / "families.py"), []
    for setting in families["SETTINGS"]:
        refused = []
        for wrong in (True, False):
            rng = np.random.default_rng(seed)
            functions = [families["in_setting"](setting, rng, wrong) for _ in range(count)]
            checks = ["vjp", "vmap", "dtype"]
            refused.append(sum(not check(f, engines="torch", checks=checks) for f in functions))
        rows.append([setting.__doc__, *(f"{number} of {count}" for number in refused)])
    right = [case for case in families["generate"](seed, count) if not case.mutation]
    alarms = sum(not check(c.primitive(), c.x, engines="autograd", checks="dtype") for c in right)
    rows.append(["None: `dtype` on the right rules above.", "", f"{alarms} of {len(right)}"])
    table(["Fault", "Caught", "False alarms"], rows)


def speed():
    """Both checkers on the same torch function of 2,000 inputs, taking turns."""

    @interop.primitive
    def sine(x):
        return interop.namespace(x).sin(x)

    sine.rrule(lambda x: (sine(x), lambda dy: dy * interop.namespace(x).cos(x)))

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.saved_tensors[0].cos()

    x = np.random.default_rng(0).uniform(0.5, 1.5, 2000)
    contenders = {
        "`gradcheck` on a `Function`": lambda: torch.autograd.gradcheck(
            Sine.apply, torch.tensor(x, requires_grad=True)
        ),
        "`check` on the same `Function`": lambda: check(Sine, x, checks=["vjp"]).ok,
        "`check` on a primitive": lambda: check(sine, x, engines=["torch"], checks=["vjp"]).ok,
    }
    times = {name: [] for name in contenders}
    for _ in range(8):
        for name, contender in contenders.items():
            start = time.perf_counter()
            assert contender()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(samples[1:]) for name, samples in times.items()}
    baseline = next(iter(medians.values()))
    rows = [[name, f"{1e3 * t:.1f} ms", f"{baseline / t:.0f}x"] for name, t in medians.items()]
    table(["vjp of 2,000 inputs", "Median of 7", "Speed"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["rates", "variations", "speed"])
    parser.add_argument("--count", type=int, default=20, help="right rules in each family")
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    print(f"{platform.machine()}, torch {torch.__version__}, JAX {jax.__version__}\n")
    if options.only in (None, "rates"):
        rates(options.count, options.seed)
    if options.only in (None, "variations"):
        variations(options.count, options.seed)
    if options.only in (None, "speed"):
        speed()


if __name__ == "__main__":
    main()
