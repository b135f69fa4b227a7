"""A case's data and where it lies. Each tensor's draws depend only on the seed and its name."""

import zlib

import numpy as np

from guarded import ROW_MAJOR, blank, holding, random_layout
from oracle import DTYPES, FLOATS, limits
from samples import draw, small_numbers

from .interpreter import Interpreter
from .tree import inputs_of, size_parameters


def generator(case, *words):
    return np.random.default_rng(zlib.crc32(" ".join([str(case.seed), *words]).encode()))


def shape_of(case, tensor):
    return Interpreter(case.sizes, {}).shape_of(tensor)


def draw_subscripts(rng, tensor, shape, extent):
    """A `wild` tensor is used under a guard. Any other now and then has one bad subscript."""
    lowest, highest = limits(tensor.type)
    values = rng.integers(0, max(min(extent, highest + 1), 1), shape).astype(DTYPES[tensor.type])
    values = np.array(values)
    bad = np.array([max(-1, lowest), min(extent, highest), lowest, highest], values.dtype)
    if tensor.name.startswith("wild"):
        return np.where(rng.random(shape) < 0.2, rng.choice(bad, shape), values)
    if values.size and rng.random() < 0.15:
        values.flat[rng.choice([0, -1, rng.integers(values.size)])] = rng.choice(bad)
    return values


def draw_ends(rng, tensor, shape, extent):
    """Of ranges: mostly rising, often at a limit, and now and then one beyond the extent."""
    lowest, highest = limits(tensor.type)
    values = np.array(rng.integers(-extent // 8, extent + extent // 8 + 1, shape)).clip(0, extent)
    if tensor.name.startswith("start") and rng.random() < 0.8:
        values.sort()
    if values.size and rng.random() < 0.08:
        values = np.array(values)
        values.flat[rng.choice([0, -1])] = rng.choice([max(-1, lowest), extent + 1])
    return np.asarray(np.minimum(values, min(highest, extent + 1))).astype(DTYPES[tensor.type])


def draw_values(rng, name, shape):
    style = rng.random()
    if name == "bool":
        return rng.random(shape) < rng.choice([0.02, 0.5, 0.5, 0.98])
    if style < (0.08 if name in FLOATS else 0.3):
        return draw(rng, name, shape)
    if name not in FLOATS or style < 0.3:
        return small_numbers(rng, name, shape)
    return np.asarray(rng.uniform(-3, 4, shape)).astype(DTYPES[name])


def repeated_axis(case, tensor):
    """The axis along which a read-only input has a zero stride, if any."""
    rng = generator(case, tensor.name, "repeats")
    if tensor.shape and rng.random() < 0.06 and tensor not in case.outputs:
        return int(rng.integers(len(tensor.shape)))
    return None


def first_slice(values, axis):
    return values if axis is None else values[(slice(None),) * axis + (slice(1),)]


def aliases(case):
    """The input, if any, whose memory each output shares."""
    free = [
        tensor
        for tensor in inputs_of(case.program)
        if tensor not in case.outputs and repeated_axis(case, tensor) is None
    ]
    found = {}
    for output in case.outputs:
        twins = [item for item in free if (item.type, item.shape) == (output.type, output.shape)]
        if twins and generator(case, output.name, "alias").random() < 0.4:
            found[output] = twins[0]
            free.remove(twins[0])
    return found


def draw_inputs(case):
    inputs = {}
    for tensor in inputs_of(case.program):
        rng, shape = generator(case, tensor.name), shape_of(case, tensor)
        if tensor.limit:
            extent = Interpreter(case.sizes, {}).size(tensor.limit)
            holds_ends = tensor.name.startswith(("start", "length"))
            values = (draw_ends if holds_ends else draw_subscripts)(rng, tensor, shape, extent)
        else:
            values = np.asarray(draw_values(rng, tensor.type, shape))
        inputs[tensor] = np.broadcast_to(first_slice(values, repeated_axis(case, tensor)), shape)
    return inputs | {item: inputs[twin] for item, twin in aliases(case).items() if item in inputs}


def layout_of(case, tensor):
    rng = generator(case, tensor.name, "layout")
    is_plain = generator(case, "plain").random() < 0.5 or rng.random() < 0.5
    return ROW_MAJOR if is_plain else random_layout(rng, len(tensor.shape))


def is_allocated(case, result):
    """Whether the call is left to allocate a result."""
    return result not in aliases(case) and generator(case, result.name, "given").random() < 0.25


def is_reversed(case, output):
    """Whether a result that shares an input's memory runs through it backwards."""
    is_possible = output.shape and output in case.program.results
    return is_possible and generator(case, output.name, "reversed").random() < 0.25


def place(case, rng):
    """Guarded memory by tensor, and the call's arguments. `rng` decides only the addresses."""
    memory, arguments = {}, {name: case.sizes[name] for name in size_parameters(case.program)}
    for tensor, values in case.inputs.items():
        axis = repeated_axis(case, tensor)
        memory[tensor] = holding(rng, first_slice(values, axis), layout_of(case, tensor))
        array = memory[tensor].array
        arguments[tensor.name] = array if axis is None else np.broadcast_to(array, values.shape)
    for result in case.program.results:
        if not is_allocated(case, result):
            shape, dtype = shape_of(case, result), DTYPES[result.type]
            memory[result] = blank(rng, shape, dtype, layout_of(case, result))
            arguments[result.name] = memory[result].array
    for output, twin in aliases(case).items():
        memory[output] = memory.pop(twin)
        shared = arguments[twin.name]
        arguments[output.name] = shared[::-1] if is_reversed(case, output) else shared
    return memory, arguments


def describe(case):
    lines = [", ".join(f"{name} = {size}" for name, size in case.sizes.items())]
    for tensor in (*case.inputs, *case.program.results):
        notes = [f"{tensor.name}: {tensor.type}{list(shape_of(case, tensor))}"]
        if tensor in aliases(case):
            notes.append(f"in the memory of {aliases(case)[tensor].name}")
            notes += ["reversed"] * bool(is_reversed(case, tensor))
        elif tensor in case.program.results and is_allocated(case, tensor):
            notes.append("allocated by the call")
        elif layout_of(case, tensor) != ROW_MAJOR:
            notes.append(str(layout_of(case, tensor)))
        if repeated_axis(case, tensor) is not None:
            notes.append(f"a zero stride on axis {repeated_axis(case, tensor)}")
        lines.append(", ".join(notes))
    return "\n".join(lines)
