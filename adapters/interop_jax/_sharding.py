"""Elementwise host code under a sharded `jit`, where each device would otherwise run all of it."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from interop import Array
from interop.adapter import Flat
from interop_jax._internals import vary


def over_shards(fn: Flat, xs: list[Array]) -> list[Array]:
    """`fn(xs)` for an elementwise `fn`, with a share of the elements on each device of the mesh."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in xs)]
    mesh = next((mesh for mesh in meshes if not mesh.empty), None)
    if mesh is None or mesh.size == 1 or not (mesh.are_all_axes_auto or mesh.are_all_axes_explicit):
        return fn(xs)
    shape = jnp.broadcast_shapes(*(x.shape for x in xs))
    if mesh.are_all_axes_explicit:
        sharding = jax.typeof(sum(jnp.zeros_like(x, bool) for x in xs)).sharding
        spec, xs = sharding.spec, [jnp.broadcast_to(x, shape, out_sharding=sharding) for x in xs]
    else:
        # XLA decides the sharding later, so split an axis that divides, and let it move the data.
        axis = next((i for i, size in enumerate(shape) if size and size % mesh.size == 0), None)
        if axis is None:
            return fn(xs)
        spec, xs = jax.P(*[None] * axis, mesh.axis_names), [jnp.broadcast_to(x, shape) for x in xs]
    return jax.shard_map(
        lambda *shards: fn(vary(shards, shards)), mesh=mesh, in_specs=spec, out_specs=spec
    )(*xs)
