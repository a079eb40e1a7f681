"""Fixed-point arithmetic for quantised models."""

import math

__all__ = ["quantize_multiplier"]


def quantize_multiplier(value: float) -> tuple[int, int]:
    """`(multiplier, shift)` with `value ≈ multiplier · 2^(shift − 31)`.

    The multiplier's magnitude lies in [2³⁰, 2³¹), rounded with ties away from zero.
    Zero, and anything below 2⁻³², gives `(0, 0)`.
    """
    if not math.isfinite(value):
        raise ValueError(f"a multiplier must be finite, not {value}")
    fraction, shift = math.frexp(value)
    multiplier = int(math.copysign(math.floor(abs(fraction) * 2**31 + 0.5), fraction))
    if multiplier == 2**31:
        multiplier //= 2
        shift += 1
    return (0, 0) if shift < -31 else (multiplier, shift)
