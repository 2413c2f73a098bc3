"""The oracle: derivatives by finite differences of the plain function, shared by the engines."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterator

import numpy as np

from interop import Array
from interop_conformance.oracle import directions
from interop_conformance.oracle.exact import exact_jvp
from interop_conformance.oracle.ladder import Ladder, Precision
from interop_conformance.oracle.probes import Allowance, MeasuredProbe, Probe, Reading
from interop_conformance.problem import Problem
from interop_conformance.vectors import EPS

Leaves = tuple[int, ...]
# Beyond this relative error, other ways of stepping are worth trying.
_GOOD = 1e-7


class Oracle:
    """Probes of one problem, each made when it is first asked for."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed = problem, seed
        primitive = problem.subject.primitive
        self.allowance = Allowance(problem.eps, (primitive and primitive.accuracy) or 0.0)
        self.sizes = directions.entry_sizes(problem)
        self._probes: dict[Leaves, list[Probe]] = {}
        self._joint: dict[Leaves, Probe] = {}
        self._neighbours: dict[Leaves, list[Array]] = {}
        # What the first engine gave for each question, which the others must give too.
        self.answers: dict[object, tuple[str, Array]] = {}
        self.wide, self.center, eps = self._widest()
        self._step_eps = float(eps.min()) if eps.size else EPS
        self._precision = self._known_precision(eps)

    def rng(self, *purpose: object) -> np.random.Generator:
        """Random numbers that do not depend on which other checks and engines are run."""
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])

    @functools.cached_property
    def narrowed(self) -> Oracle:
        """The oracle of the same example, rounded to single precision."""
        return Oracle(self.problem.narrowed(), self.seed)

    def _widest(self) -> tuple[bool, Array, Array]:
        """Whether the function runs in double precision; its value, and that value's rounding."""
        problem, outputs = self.problem, self.problem.outputs
        if problem.eps > EPS:
            try:
                leaves, _ = problem.run(problem.x, wide=True)
                arrays = [np.asarray(leaves[i]) for i in problem.floats]
                eps = [float(np.finfo(array.dtype).eps) for array in arrays]
                return True, outputs.pack(arrays), np.repeat(eps, outputs.sizes)
            except Exception:
                return False, problem.y, np.full(outputs.size, problem.eps)
        return True, problem.y, outputs.eps

    def _known_precision(self, eps: Array) -> Precision:
        accuracy, primitive = self.allowance.accuracy, self.problem.subject.primitive
        # A solver's error is relative to the whole of its output.
        normwise = 0.0 if primitive and primitive.elementwise else accuracy
        worst = max(accuracy, float(np.max(eps, initial=0)))
        return Precision(
            relative=eps + accuracy,
            absolute=normwise * self.problem.outputs.largest(self.center),
            resolution=float(np.clip(10 * worst**0.5, 1e-3, 0.3)),
            normwise=normwise,
        )

    def evaluate(self, point: Array) -> Array:
        """The outputs at `point`, or NaN if that is outside the function's domain."""
        if not self.problem.allows(point):
            return np.full_like(self.center, np.nan)
        try:
            leaves, _ = self.problem.run(point, self.wide)
            arrays = [np.asarray(leaves[i]) for i in self.problem.floats]
            dtypes = self.problem.outputs.dtypes
            if all(np.can_cast(a.dtype, d, "same_kind") for a, d in zip(arrays, dtypes)):
                return self.problem.outputs.pack(arrays)
        except Exception:
            pass
        return np.full_like(self.center, np.nan)

    def along(self, direction: Array, bottom: float | None = None) -> Probe:
        """The probe for any direction within one group of leaves."""
        problem = self.problem
        for leaf in problem.derivatives:
            if direction[problem.inputs.slices[leaf]].any():
                return Probe(direction, self.allowance, exact_jvp(problem, leaf, direction))
        moving = direction != 0
        near = np.min(np.maximum(abs(problem.x[moving]), 1) / abs(direction[moving]))
        ladder = Ladder(
            lambda t: self.evaluate(problem.x + t * direction),
            self.center,
            self._precision,
            bottom or 40 * self._step_eps,
            float(np.clip(near, 1, 1e280)),
        )
        return MeasuredProbe(direction, self.allowance, ladder)

    def probes(self, group: Leaves) -> list[Probe]:
        """Probes that between them move every entry of these leaves."""
        if group not in self._probes:
            problem, rng = self.problem, self.rng("directions", group)
            within = problem.inputs.mask(group)
            whole = any(
                leaf in problem.derivatives or callable(problem.constraints.get(leaf))
                for leaf in group
            )
            masks = [within] if whole else directions.bands(self.sizes, within)
            drawn = [directions.draw(problem, self.sizes * mask, rng) for mask in masks]
            self._probes[group] = [p for v in drawn if v.any() for p in self._best_along(v)]
        return self._probes[group]

    def all_probes(self, leaves: Leaves) -> list[Probe]:
        return [p for g in directions.group_leaves(self.problem, leaves) for p in self.probes(g)]

    def _best_along(self, direction: Array) -> list[Probe]:
        """The probe along `direction`, or along others that move the same entries, if better."""
        best = self.along(direction)
        if not isinstance(best, MeasuredProbe) or best.worst_error() <= _GOOD:
            return [best]
        zeros = np.where(self.problem.x == 0, direction, 0)
        if zeros.any() and (rest := direction - zeros).any():
            parts = [directions.projected(self.problem, part) for part in (zeros, rest)]
            if np.array_equal(parts[0], zeros) and np.array_equal(parts[1], rest):
                return self._best_along(zeros) + self._best_along(rest)
        for other, bottom in self._other_ways(direction):
            probe = self.along(other, bottom)
            if isinstance(probe, MeasuredProbe) and probe.worst_error() < best.worst_error() / 4:
                best = probe
            if best.worst_error() <= _GOOD:
                break
        return [best]

    def _other_ways(self, direction: Array) -> Iterator[tuple[Array, float | None]]:
        x, moving = self.problem.x, direction != 0
        if not x[moving].any():
            # Zero says nothing of its scale, which may be far below one.
            yield 1e-12 * direction, None
            yield 1e-24 * direction, None
        if np.any(moving & self.problem.inputs.mask(self.problem.constraints)):
            return
        if x.dtype.kind == "f" and self._step_eps == EPS:
            # Whole numbers of ulps add without rounding, which tells very near a singularity.
            unit = np.spacing(self.sizes) / EPS
            yield np.where(moving, np.round(4 * direction / self.sizes) / 4 * unit, 0), 4 * EPS
        # On the edge of a domain, entries have to step inward together.
        yield abs(direction).astype(direction.dtype), None

    def joint(self, leaves: Leaves) -> Probe | None:
        """One probe that moves all of these leaves at once, each at the pace that suits it."""
        probes = [probe for probe in self.all_probes(leaves) if isinstance(probe, MeasuredProbe)]
        if len(probes) < 2:
            return probes[0] if probes else None
        if leaves not in self._joint:
            paces = np.array([pace(probe) for probe in probes])
            paces /= min(paces.min(), 1)
            self._joint[leaves] = self.along(sum(c * p.direction for c, p in zip(paces, probes)))
        return self._joint[leaves]

    def weights(self, reading: Reading, direction: Array, rng: np.random.Generator) -> Array:
        """A cotangent under which every output adds as much as any other to the tolerance."""
        relative = self.allowance.relative(1)
        size = np.where(reading.bound > 0, reading.bound / relative, abs(direction).max())
        limit = self.problem.outputs.tiny**0.8
        weights = self.problem.outputs.random(rng) / np.clip(size, limit, 1 / limit)
        return np.where(np.isfinite(size), weights, 0)

    def neighbours(self, leaves: Leaves) -> list[Array]:
        """Two other points in the domain. Every input moves if it can, and else just `leaves`."""
        if leaves not in self._neighbours:
            rng, within = self.rng("neighbours"), self.problem.inputs.mask(leaves)
            drawn = [directions.draw(self.problem, self.sizes, rng) for _ in range(2)]
            points = [self._neighbour(direction) for direction in drawn]
            if points[0] is self.problem.x and not within.all():
                points = [self._neighbour(direction * within) for direction in drawn]
            self._neighbours[leaves] = points
        return self._neighbours[leaves]

    def _neighbour(self, direction: Array) -> Array:
        x, finite = self.problem.x, np.isfinite(self.center)
        largest = np.max(abs(self.center), where=finite, initial=0)
        ways = [direction] if self.problem.constraints else [direction, abs(direction)]
        for step in (0.03, 1e-3, 1e-5, 1e-8, 1e-12):
            for point in [x + sign * step * way for way in ways for sign in (1, -1)]:
                size = abs(self.evaluate(point))[finite]
                if np.all(size < np.inf) and (not largest or np.all(size <= 10 * largest)):
                    return point
        return x


def pace(probe: MeasuredProbe) -> float:
    """The `t` over which the function changes much, if that is far from one."""
    steps = probe.estimate.step[probe.estimate.significant]
    typical = 300 * float(np.median(steps)) if steps.size else 1.0
    return 1.0 if 0.03 < typical < 100 else typical
