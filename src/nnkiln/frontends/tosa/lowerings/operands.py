"""Reading the operands and attributes that many operators share."""

from __future__ import annotations

from nnkiln.frontends.tosa.lowerings.registry import Ints
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DType, extremes


def scalar(x: Value, what: str) -> Value:
    require(x.type.size == 1, f"{what} must have one element, but is {x.type}")
    return build.reshape(x, ())


def zero_point(zp: Value, dtype: DType) -> Value:
    """The zero point of a tensor of `dtype`, as a scalar of that type."""
    zp = scalar(zp, "a zero point")
    if zp.constant is not None and dtype.itemsize > 1:
        require(zp.constant.item() == 0, f"{dtype} cannot have the zero point {zp.constant}")
    elif zp.constant is not None:
        low, high = extremes(dtype)
        require(low <= zp.constant.item() <= high, f"{zp.constant} is no zero point for {dtype}")
    return build.cast(zp, dtype)


def require_rank(x: Value, rank: int, what: str = "the input") -> None:
    require(x.rank == rank, f"{what} must have rank {rank}, but is {x.type}")


def require_choice(name: str, value: str, *choices: str) -> None:
    require(value in choices, f"{name} must be {' or '.join(choices)}, not {value}")


def sides(pad: Ints, rank: int) -> tuple[Ints, Ints]:
    """The amounts before and after each axis, which TOSA interleaves."""
    require(len(pad) == 2 * rank, f"the padding must have {2 * rank} amounts, not {len(pad)}")
    return pad[0::2], pad[1::2]


def ignores_nan(x: Value, nan_mode: str) -> bool:
    require_choice("nan_mode", nan_mode, "PROPAGATE", "IGNORE")
    return nan_mode == "IGNORE" and x.dtype.kind == "f"


def is_number(x: Value) -> Value:
    return build.apply("equal", x, x)


def check_accumulator(x: Value, acc_type: str) -> None:
    """Sums are never less exact than `acc_type` asks: f16 is summed in f32."""
    if acc_type:
        choices = ("f16", "f32") if x.dtype.kind == "f" else ("i32", "i48")
        require_choice("acc_type", acc_type, *choices)
