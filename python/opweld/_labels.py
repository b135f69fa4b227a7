"""Strings and ZipMap at a model's edge. The library has a code for each string, and a matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import DTypeError, ShapeError


class Labels:
    """`ports` has those that are strings or maps: whether they have strings, and their keys."""

    def __init__(self, strings: Sequence[str], ports: Mapping[str, tuple[bool, list[int]]]) -> None:
        self._codes = {text: code for code, text in enumerate(strings)}
        self._strings = np.array(strings, object)
        self._string_ports = {name for name, (_, keys) in ports.items() if not keys}
        self._keys = {
            name: [strings[key] for key in keys] if has_strings else keys
            for name, (has_strings, keys) in ports.items()
            if keys
        }

    def encode(self, feeds: Mapping[str, object]) -> tuple[dict[str, object], dict[str, int]]:
        """Return the feeds with codes, and the codes made for strings that the model lacks."""
        coded, known = dict(feeds), self._codes
        others: dict[str, int] = {}
        for name in feeds.keys() & self._string_ports:
            feed = feeds[name]
            if isinstance(feed, np.ndarray) and feed.dtype.kind not in "OSTU":
                raise DTypeError(f"the input {name!r} takes strings, not {feed.dtype}")
            array = np.asarray(feed, object)
            texts = map(_text, array.flat)
            codes = [
                known[text] if text in known else others.setdefault(text, len(known) + len(others))
                for text in texts
            ]
            coded[name] = np.array(codes, np.int32).reshape(array.shape)
        return coded, others

    def decode(
        self, results: dict[str, Any], others: Mapping[str, int], out: Mapping[str, object]
    ) -> None:
        """Change new NumPy arrays in place. Other arrays stay numbers."""
        for name, array in results.items():
            if name in out or not isinstance(array, np.ndarray):
                continue
            if name in self._string_ports:
                codes, strings = array.ravel(), self._strings
                if others and codes.max(initial=-1) >= len(strings):
                    strings = np.append(strings, np.array([*others], object))
                results[name] = strings[codes].reshape(array.shape)
            elif keys := self._keys.get(name):
                if array.ndim not in (1, 2) or array.shape[-1] != len(keys):
                    raise ShapeError(
                        f"the output {name!r} has {len(keys)} labels, but the shape {array.shape}"
                    )
                rows = array.reshape(-1, len(keys)).tolist()
                results[name] = [dict(zip(keys, row)) for row in rows]  # noqa: B905 (it is slower)


def _text(item: object) -> str:
    """As in ONNX Runtime, the NaN or None of a missing value is spelled out."""
    return item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)
