"""sphericart's real spherical harmonics, from its fused value, gradient and Hessian kernels.

Each kernel's rule calls the next, so a gradient is one call of the gradient kernel, and the Hessian
kernel runs only at second order. Run this file to train a potential on forces, on each engine.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sphericart  # type: ignore[import-untyped]

import interop
from interop import Array, Example, Spec


def _out(xyz: Array, *, l_max: int, order: int) -> list[Spec]:
    """At one point, the harmonics and their derivatives up to `order`."""
    if l_max < 0:
        raise ValueError("harmonics: give an l_max of 0 or more")
    dtype = np.result_type(xyz.dtype, 1.0)
    return [Spec((*[3] * n, (l_max + 1) ** 2), dtype) for n in range(order + 1)]


def _run(kernel: str, xyz: Array, l_max: int) -> Any:
    # A calculator owns scratch memory, so threads cannot share one.
    return getattr(sphericart.SphericalHarmonics(l_max), kernel)(1.0 * xyz)


@interop.primitive(signature="(3)->(m)", batched=True, out=lambda x, **k: _out(x, order=0, **k)[0])
def harmonics(xyz: Array, *, l_max: int) -> Array:
    """Y[..., l * (l + 1) + m] in the directions xyz[..., :], for every l up to `l_max`."""
    return _run("compute", xyz, l_max)


@interop.primitive(signature="(3)->(m),(3,m)", batched=True, out=partial(_out, order=1))
def _with_gradients(xyz: Array, *, l_max: int) -> Any:
    return _run("compute_with_gradients", xyz, l_max)


@interop.primitive(signature="(3)->(m),(3,m),(3,3,m)", batched=True, out=partial(_out, order=2))
def _with_hessians(xyz: Array, *, l_max: int) -> Any:
    return _run("compute_with_hessians", xyz, l_max)


def _contract(derivative: Array, cotangent: Array) -> Array:
    return interop.namespace(derivative, cotangent).vecdot(derivative, cotangent[..., None, :])


@harmonics.rrule(host=False)
def _(xyz: Array, *, l_max: int) -> Any:
    y, gradients = _with_gradients(xyz, l_max=l_max)
    return y, lambda dy: _contract(gradients, dy)


@_with_gradients.rrule(host=False)
def _(xyz: Array, *, l_max: int) -> Any:
    xp = interop.namespace(xyz)
    y, gradients, hessians = _with_hessians(xyz, l_max=l_max)

    def pullback(d: list[Array]) -> Array:
        return _contract(gradients, d[0]) + xp.sum(_contract(hessians, d[1]), axis=-2)

    return [y, gradients], pullback


@_with_hessians.rrule(host=False)
def _(xyz: Array, *, l_max: int) -> Any:
    third = interop.not_implemented("sphericart has no kernel for third derivatives")
    return _with_hessians(xyz, l_max=l_max), lambda _: third


# ---- Inputs for `interop check` ----


@harmonics.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.normal(size=(2, 4, 3)), l_max=3)
    yield Example(np.array([0.0, 0.0, 1.5]), l_max=8).named("a pole, past the unrolled degrees")


# ---- The task ----


def energy(xyz: Array, weights: Array, centre: Array) -> Array:
    """The energy of particles at `xyz` around a site whose field depends on direction."""
    xp, offsets = interop.namespace(xyz, weights, centre), xyz - centre
    return xp.sum((harmonics(offsets, l_max=2) @ weights) / xp.sum(offsets**2, axis=-1))


def main() -> None:
    """Learn the site's weights and its centre from forces alone. The centre needs the Hessian."""
    from _fitting import fit, grad

    rng = np.random.default_rng(0)
    xyz = rng.normal(size=(60, 3))
    xyz *= rng.uniform(1, 2, (60, 1)) / np.linalg.norm(xyz, axis=1, keepdims=True)
    weights, centre = rng.normal(size=9), np.array([0.1, -0.2, 0.15])
    measured = -grad(energy, xyz, weights, centre)

    def misfit(weights: Array, centre: Array, xyz: Array, measured: Array) -> Array:
        forces = -grad(energy, xyz, weights, centre)
        return interop.namespace(forces).mean((forces - measured) ** 2)

    for engine, (_, found) in fit(misfit, (np.zeros(9), np.zeros(3)), xyz, measured):
        print(f"{engine}: the centre is located to {abs(found - centre).max():.0e}")


if __name__ == "__main__":
    main()
