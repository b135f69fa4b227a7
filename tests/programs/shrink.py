"""Reduces a failing case, one step at a time, while it fails in the same way."""

import re
import signal
from dataclasses import replace

from .interpreter import Unsuitable
from .tree import (
    Apply,
    Call,
    Cast,
    If,
    Literal,
    Load,
    Reduce,
    ScalarCall,
    Tensor,
    Tile,
    While,
    parts,
    written,
)
from .trial import fault_of

BLOCKS = ("body", "otherwise")

ORACLE_SECONDS = 10


def simpler_blocks(body, may_be_empty):
    """A tensor whose definition goes becomes an input."""
    for at, node in enumerate(body):
        before, after = body[:at], body[at + 1 :]
        if before or after or may_be_empty:
            yield before + after
        if isinstance(node, If) or (isinstance(node, Call) and not node.spelling):
            yield before + node.body + after
    for at, node in enumerate(body):
        for other in simpler(node):
            yield (*body[:at], other, *body[at + 1 :])


def simpler(node):
    if isinstance(node, Tensor) or (isinstance(node, Call) and node.spelling):
        return
    if isinstance(node, Apply | Cast | Reduce | Load | ScalarCall) and node.type != "size":
        yield Literal(True if node.type == "bool" else 1, node.type)
    if isinstance(node, ScalarCall):
        yield node.arguments[0].value
    if isinstance(node, Apply | Cast):
        operands = node.operands if isinstance(node, Apply) else [node.operand]
        yield from (operand for operand in operands if operand.type == node.type)
    for name, part in parts(node).items():
        if name in BLOCKS and isinstance(part, tuple):
            others = simpler_blocks(part, name == "otherwise")
        elif name in ("operands", "subscripts"):
            others = (
                (*part[:at], other, *part[at + 1 :])
                for at, item in enumerate(part)
                for other in simpler(item)
            )
        elif name in ("value", "operand", "body", "condition") and not isinstance(node, While):
            others = simpler(part)
        else:
            continue
        yield from (replace(node, **{name: other}) for other in others)


def tidied(program):
    """Without the results and constraints of tensors that are no longer written."""
    kept = written(program.body)
    body = tuple(node for node in program.body if not isinstance(node, Tile) or node.tensor in kept)
    return replace(
        program, results=tuple(item for item in program.results if item in kept), body=body
    )


def candidates(case):
    program = case.program
    for other in simpler(program):
        yield replace(case, program=tidied(other))
    for result in program.results:
        others = tuple(item for item in program.results if item != result)
        yield replace(case, program=replace(program, results=others))
    for name, size in case.sizes.items():
        for smaller in sorted({2, 5, size // 8, size // 2}):
            if 0 < smaller < size:
                yield replace(case, sizes={**case.sizes, name: smaller})


def kind_of(fault):
    """The first line's words, without names, numbers and quoted text."""
    line = fault.partition("\n")[0].partition("; at")[0]
    return " ".join(re.findall(r"\b[A-Za-z]{2,}\b", re.sub(r"\bin .*, the", "", line))[:7])


def is_like(other, case):
    """Whether both must fail, or neither. A `while` that has lost a statement may never end."""

    def give_up(*_):
        raise Unsuitable

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(ORACLE_SECONDS)
    try:
        return other.outputs and (other.expected is None) == (case.expected is None)
    except Unsuitable:
        return False
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def shrink(case, way, fault, most_trials, fault_of=fault_of):
    """Goes on from the place of the last success, as those before it have just failed."""
    position, has_shrunk = 0, False
    while most_trials > 0:
        remaining = list(candidates(case))[position:]
        if not remaining and not has_shrunk:
            break
        if not remaining:
            position, has_shrunk = 0, False
            continue
        other = remaining[0]
        is_usable = is_like(other, case)
        found = fault_of(other, way) if is_usable else ""
        most_trials -= bool(is_usable)
        if kind_of(found) == kind_of(fault):
            case, fault, has_shrunk = other, found, True
        else:
            position += 1
    return case, fault
