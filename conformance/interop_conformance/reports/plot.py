"""Error against step size, as an inline SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence

from interop_conformance.results import Curve

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 280, 58, 18, 34, 42
# Steps far too large can be wrong by hundreds of decades, and would flatten the rest.
_DECADES = 18


class _Axis:
    """Maps powers of ten to pixels."""

    def __init__(self, low: float, high: float, start: float, end: float) -> None:
        self.low, self.start, self.end = math.floor(low), start, end
        self.high = max(math.ceil(high), self.low + 1)

    def __call__(self, power: float) -> float:
        share = (min(max(power, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> range:
        return range(self.low, self.high + 1, math.ceil((self.high - self.low) / 6))


def as_svg(curve: Curve, bound: float) -> str:
    """The plot, or nothing if no error is finite."""
    series = {
        "limit": _powers(curve.steps, curve.from_limit),
        "rule": _powers(curve.steps, curve.from_rule),
    }
    points = [point for line in series.values() for point in line]
    if not points:
        return ""
    level = [math.log10(bound)] if 0 < bound < math.inf else []
    steps, errors = [step for step, _ in points], [error for _, error in points] + level
    top = min(max(errors), min((e for _, e in series["rule"]), default=math.inf) + 4)
    x = _Axis(min(steps), max(steps), _LEFT, _WIDTH - _RIGHT)
    y = _Axis(max(min(errors), top - _DECADES), top + 0.1, _HEIGHT - _BOTTOM, _TOP)

    parts = [_frame(x, y)]
    parts += [f'<path class="bound" d="M{x.start} {y(power)}H{x.end}"/>' for power in level]
    for name, line in series.items():
        pixels = [(x(step), y(error)) for step, error in line]
        parts.append(
            f'<polyline class="{name}" points="{" ".join(f"{a},{b}" for a, b in pixels)}"/>'
        )
        parts += [f'<circle class="{name}" cx="{a}" cy="{b}" r="2"/>' for a, b in pixels]
    label = "The distance of central differences from the rule and from their limit, by step"
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return f'<svg viewBox="{box}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _powers(steps: Sequence[float], errors: Sequence[float]) -> list[tuple[float, float]]:
    pairs = [(s, e) for s, e in zip(steps, errors) if 0 < e < math.inf and 0 < s < math.inf]
    return [(math.log10(step), math.log10(error)) for step, error in pairs]


def _frame(x: _Axis, y: _Axis) -> str:
    parts = []
    for power in x.ticks():
        parts.append(f'<path class="grid" d="M{x(power)} {y.start}V{y.end}"/>')
        parts.append(_text(x(power), y.start + 16, f"1e{power}"))
    for power in y.ticks():
        parts.append(f'<path class="grid" d="M{x.start} {y(power)}H{x.end}"/>')
        parts.append(_text(x.start - 6, y(power) + 4, f"1e{power}", "end"))
    parts.append(_text((x.start + x.end) / 2, _HEIGHT - 6, "step"))
    parts.append(_text(x.start - 6, 16, "error", "end"))
    keys = {"rule": "from the rule", "limit": "from their limit", "bound": "error bound"}
    for index, (name, words) in enumerate(keys.items()):
        left = x.start + 14 + 128 * index
        parts.append(f'<path class="{name}" d="M{left} 12h18"/>')
        parts.append(_text(left + 23, 16, words, "start"))
    return "".join(parts)


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'
