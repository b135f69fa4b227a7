"""A call whose tensors lie on a GPU as they do on the host, guard bytes included."""

import numpy as np

import opweld as ow
from guarded import GUARD_BYTE

MARGIN = np.full(8192, GUARD_BYTE, np.uint8)  # in place of the pages that fault


def call_on_device(operator, memory, arguments, device):
    """Afterwards `memory` holds what the device does."""
    mirrors, moved = [], dict(arguments)
    for guarded in memory.values():
        whole = np.concatenate([MARGIN, guarded.bytes, MARGIN])
        mirror = ow.tensor(whole.view(guarded.array.dtype), device)
        mirrors.append((guarded, mirror))
        for name, array in arguments.items():
            if not isinstance(array, np.ndarray):
                continue
            offset = array.ctypes.data - guarded.bytes.ctypes.data
            if 0 <= offset < guarded.bytes.size:
                moved[name] = mirror._view(MARGIN.size + offset, array.shape, array.strides)
    try:
        returned = operator(**moved)
    finally:
        for guarded, mirror in mirrors:
            parts = np.split(mirror.numpy().view(np.uint8), [MARGIN.size, -MARGIN.size])
            before, guarded.bytes[:], after = parts
            assert (before == MARGIN).all() and (after == MARGIN).all(), "a stray write"
    given = {id(moved[name]): arguments[name] for name in arguments}
    returned = returned if isinstance(returned, tuple) else (returned,)
    return tuple(given.get(id(result), np.asarray(result)) for result in returned)
