"""Every name of the Array API standard, version 2025.12, is on every engine and is tested."""

import operator
import re
from pathlib import Path

from engines import each
from namespace.cases import CASES

DATA = """
e inf nan newaxis pi bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
complex64 complex128 __array_api_version__
"""
MAIN = """
__array_namespace_info__ abs acos acosh add all any arange argmax argmin argsort asarray asin asinh
astype atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift
bitwise_xor broadcast_arrays broadcast_shapes broadcast_to can_cast ceil clip concat conj copysign
cos cosh count_nonzero cumulative_prod cumulative_sum diff divide empty empty_like equal exp
expand_dims expm1 eye finfo flip floor floor_divide from_dlpack full full_like greater greater_equal
hypot iinfo imag isdtype isfinite isin isinf isnan less less_equal linspace log log10 log1p log2
logaddexp logical_and logical_not logical_or logical_xor matmul matrix_transpose max maximum mean
meshgrid min minimum moveaxis multiply negative nextafter nonzero not_equal ones ones_like
permute_dims positive pow prod real reciprocal remainder repeat reshape result_type roll round
searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
take_along_axis tan tanh tensordot tile tril triu trunc unique_all unique_counts unique_inverse
unique_values unstack var vecdot where zeros zeros_like
"""
LINALG = """
cholesky cross det diagonal eig eigh eigvals eigvalsh inv matmul matrix_norm matrix_power
matrix_rank matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot
vector_norm
"""
FFT = (
    """fft fftfreq fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftfreq rfftn"""
)

FUNCTIONS = [*MAIN.split(), "einsum"]
FUNCTIONS += [f"linalg.{name}" for name in LINALG.split()] + [f"fft.{name}" for name in FFT.split()]


@each()
def test_every_name_is_present(engine):
    xp = engine.xp
    for name in DATA.split() + FUNCTIONS:
        module, _, attribute = name.rpartition(".")
        # Not getattr, which would accept the fallback for names outside the standard.
        assert attribute in vars(operator.attrgetter(module)(xp) if module else xp), name


def test_every_function_is_tested():
    tested = " ".join(case.source for case in CASES)
    tested += Path(__file__).with_name("test_conventions.py").read_text(encoding="utf-8")
    assert set(FUNCTIONS) - set(re.findall(r"xp\.([\w.]+)\(", tested)) == set()
