"""The layouts of views: NumPy's basic indexing and transposition, without the data."""

import operator
from typing import Any

from ._errors import ArgumentError, ShapeError, SubscriptError

Shape = tuple[int, ...]


def select(key: object, shape: Shape, strides: Shape) -> tuple[int, Shape, Shape]:
    """Return the offset, shape and strides of `array[key]`."""
    offset, kept = 0, []
    dimensions = zip(shape, strides, strict=True)
    for item in _spell_out(key, len(shape)):
        extent, stride = (1, 0) if item is None else next(dimensions)
        chosen = _choose(slice(None) if item is None else item, extent)
        if isinstance(chosen, int):
            offset += chosen * stride
        else:
            offset += chosen.start * stride if chosen else 0
            kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
    return offset, tuple(extent for extent, _ in kept), tuple(stride for _, stride in kept)


def permutation(axes: tuple[Any, ...], rank: int) -> list[int]:
    """Return the order that the arguments of `transpose` ask for."""
    if not axes:
        return list(reversed(range(rank)))
    if len(axes) == 1 and isinstance(axes[0], tuple | list):
        axes = tuple(axes[0])
    try:
        order = [range(rank)[operator.index(axis)] for axis in axes]
        if sorted(order) == list(range(rank)):
            return order
    except (IndexError, TypeError):
        pass
    raise ShapeError(f"{axes} is not an order of {rank} axes")


def _spell_out(key: object, rank: int) -> list[object]:
    items = list(key) if isinstance(key, tuple) else [key]
    places = [place for place, item in enumerate(items) if item is Ellipsis]
    missing = rank + len(places) - sum(item is not None for item in items)
    if missing < 0 or len(places) > 1:
        raise SubscriptError(f"{key!r} has too many subscripts for a tensor of rank {rank}")
    place = places[0] if places else len(items)
    return [*items[:place], *[slice(None)] * missing, *items[place + 1 :]]


def _choose(item: Any, extent: int) -> int | range:
    try:
        if not isinstance(item, bool):  # a mask, to NumPy
            chosen: int | range = range(extent)[item]
            return chosen
    except IndexError:
        raise SubscriptError(f"the subscript {item} is outside a dimension of {extent}") from None
    except (TypeError, ValueError):
        pass
    raise ArgumentError(f"a view takes integers, slices, None and ..., not {item!r}")
