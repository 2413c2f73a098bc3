"""The checks. Each takes a `Trial`, and returns unless it fails or has nothing to do."""

from __future__ import annotations

from collections.abc import Callable

from interop_conformance.checks.dtype import check_dtype
from interop_conformance.checks.first_order import check_jvp, check_vjp
from interop_conformance.checks.purity import check_purity
from interop_conformance.checks.second_order import check_second
from interop_conformance.checks.transforms import check_compile, check_vmap
from interop_conformance.checks.trial import Trial
from interop_conformance.checks.value import check_value

BY_NAME: dict[str, Callable[[Trial], None]] = {
    "value": check_value,
    "vjp": check_vjp,
    "jvp": check_jvp,
    "second": check_second,
    "vmap": check_vmap,
    "compile": check_compile,
    "dtype": check_dtype,
    "purity": check_purity,
}
