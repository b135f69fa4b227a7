"""The oracle for loops that NumPy would take too long over: opweld's evaluator.

It serves only programs that have one right result, bit for bit. The same loops at shorter sizes
hold the evaluator itself to NumPy.
"""

import numpy as np

import opweld as ow
from oracle import FLOATS

from .interpreter import Interpreter, Unsuitable
from .intervals import HELD_AS, MATHS, point
from .text import text_of
from .tree import Apply, Formula, Loop, Reduce, Tensor, While, find, parts, size_parameters

MOST_STEPS = 6_000_000  # of single operations
MOST_WHILE_ITERATIONS = 8


def is_exact(program):
    return not any(node.op in MATHS for node in find(Apply, program)) and not any(
        node.op in ("sum", "prod", "mean") and node.type in FLOATS for node in find(Reduce, program)
    )


def count_steps(node, sizes):
    """At least as many as the evaluator takes."""
    if isinstance(node, Tensor):
        return 0
    children = node if isinstance(node, tuple) else tuple(parts(node).values())
    steps = isinstance(node, Apply | Formula) + sum(count_steps(child, sizes) for child in children)
    for item in node.ranges if isinstance(node, Formula | Loop | Reduce) else ():
        end = item.end if item.step > 0 else item.start
        extent = Interpreter(sizes, {}).size(end) if item.is_fixed else max(17, *sizes.values())
        steps = (steps + 1) * (extent + 1)
    return steps * (MOST_WHILE_ITERATIONS if isinstance(node, While) else 1)


def may_evaluate(case):
    return is_exact(case.program) and count_steps(case.program, case.sizes) <= MOST_STEPS


def evaluate(case):
    """Like `interpret`, for the outputs alone."""
    program = case.program
    arguments = {name: case.sizes[name] for name in size_parameters(program)}
    arguments |= {tensor.name: np.array(values) for tensor, values in case.inputs.items()}
    device = ow.info()["device"]
    ow.configure(device="eval")
    try:
        returned = ow.compile(text_of(program)).f(**arguments)
    except ow.SubscriptError:
        return None
    except (ow.ShapeError, ow.CompileError) as error:  # a shrunk program may be invalid
        raise Unsuitable from error
    finally:
        ow.configure(device=device)
    returned = returned if isinstance(returned, tuple) else (returned,)
    arguments |= zip([result.name for result in program.results], returned, strict=False)
    return {
        tensor: point(np.asarray(arguments[tensor.name]).astype(HELD_AS[tensor.type]))
        for tensor in case.outputs
    }
