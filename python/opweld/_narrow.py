"""ONNX's narrow types. The library has a byte for each element, and NumPy those of ml_dtypes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._errors import DTypeError

# From ONNX's names to those of ml_dtypes.
NARROW_TYPES = {
    **{name: name for name in ("int2", "int4", "uint2", "uint4")},
    **{f"float8{kind}": f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "float4e2m1": "float4_e2m1fn",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    "float8e8m0": "float8_e8m0fnu",
}


def to_bytes(values: Mapping[str, object], types: Mapping[str, Any]) -> dict[str, object]:
    """Replace the arrays that have their ports' narrow types. The library judges the others."""
    converted = dict(values)
    for name in values.keys() & types.keys():
        array, dtype = values[name], types[name]
        if isinstance(array, np.ndarray | np.generic) and array.dtype.name == NARROW_TYPES[dtype]:
            array = np.asarray(array)
            converted[name] = array.astype("i1") if dtype.startswith("int") else array.view("u1")
    return converted


def from_bytes(
    values: Mapping[str, Any], types: Mapping[str, Any], out: Mapping[str, object]
) -> dict[str, Any]:
    """Give new NumPy arrays their ports' narrow types. Other arrays stay bytes."""
    converted = dict(values)
    for name in (values.keys() & types.keys()) - out.keys():
        array, dtype = values[name], types[name]
        if isinstance(array, np.ndarray):
            convert = array.astype if dtype.startswith("int") else array.view
            converted[name] = convert(numpy_type(dtype))
    return converted


def numpy_type(dtype: str) -> Any:
    """Return a narrow type, or bf16, as ml_dtypes has it."""
    try:
        import ml_dtypes
    except ImportError as error:
        raise DTypeError(f"a {dtype} array needs the package ml_dtypes, or out=") from error
    return getattr(ml_dtypes, "bfloat16" if dtype == "bf16" else NARROW_TYPES[dtype])
