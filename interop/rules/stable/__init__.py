"""Everyday functions whose derivatives are right at zeros, infinities and in the tails.

All are array code, so they stay on the engine's device and differentiate to any order.
"""

from interop.rules.stable._logaddexp import logaddexp
from interop.rules.stable._logsumexp import logsumexp
from interop.rules.stable._norm import norm
from interop.rules.stable._powers import expm1, power
from interop.rules.stable._products import cumprod, prod
from interop.rules.stable._sinc import sinc
from interop.rules.stable._xlogy import xlogy

__all__ = [
    "cumprod",
    "expm1",
    "logaddexp",
    "logsumexp",
    "norm",
    "power",
    "prod",
    "sinc",
    "xlogy",
]
