"""Holds the gradients of random programs, with all their floats as f64, to finite differences."""

import itertools
import re

import numpy as np

import opweld as ow
from oracle import FLOATS

from . import operands
from .cases import draw_case
from .text import text_of
from .tree import size_parameters
from .trial import fault_of

LARGEST = 6000  # elements
STEP = 2.0**-20
TOLERANCE = 1e-5


class Probe:
    """A program at one point, with a seed for each output and a direction for each input."""

    def __init__(self, case):
        self.op = ow.compile(re.sub(r"\b(b?f16|f32)\b", "f64", text_of(case.program))).f
        self.case, rng = case, operands.generator(case, "gradient")
        low = rng.choice([-1.5, 0.25])  # the second keeps roots and logarithms finite
        self.arguments = {name: case.sizes[name] for name in size_parameters(case.program)}
        self.directions = {}
        for tensor, values in case.inputs.items():
            if tensor.type in FLOATS:
                values = np.asarray(rng.uniform(low, 1.5, values.shape))
                self.directions[tensor.name] = np.asarray(rng.uniform(-1, 1, values.shape))
            self.arguments[tensor.name] = values
        self.outputs = self.run({})
        self.seeds = {
            name: np.asarray(rng.uniform(-1, 1, values.shape))
            for name, values in self.outputs.items()
        }

    def run(self, steps):
        """The float outputs, by the names of their seeds."""
        arguments = {
            name: np.array(value + steps[name] if name in steps else value)
            if isinstance(value, np.ndarray)
            else value
            for name, value in self.arguments.items()
        }
        answer = self.op(**arguments)
        results = self.case.program.results
        made = dict(zip(results, answer if isinstance(answer, tuple) else [answer], strict=False))
        return {
            f"d_{'' if item in made else 'new_'}{item.name}": made.get(
                item, arguments.get(item.name)
            )
            for item in self.case.outputs
            if item.type in FLOATS
        }

    def slope(self, name, step):
        moved = self.run({name: step * self.directions[name]})
        return (
            sum(((moved[key] - self.outputs[key]) * self.seeds[key]).sum() for key in moved) / step
        )

    def difference(self, name):
        """The slope and its likely error, or None beside a kink, a pole or heavy cancellation."""
        left, right, near = (self.slope(name, step) for step in (-STEP, STEP, STEP / 8))
        middle = (left + right) / 2
        error = TOLERANCE * (1 + abs(middle))
        is_smooth = abs(right - left) <= 8 * error and abs(near - middle) <= error
        for values in self.outputs.values():  # a huge output would swallow the step
            is_smooth &= bool((np.spacing(np.abs(values)) < STEP).all())
        return (middle, error) if is_smooth else None

    def differences(self):
        found = {name: self.difference(name) for name in self.directions}
        return {name: difference for name, difference in found.items() if difference}


def is_smooth(case):
    """Whether some input has a slope that differences can measure, and that is not 0."""
    if case.expected is None or "bitcast" in text_of(case.program):
        return False
    ow.configure(device="eval")
    try:
        with np.errstate(all="ignore"):
            return any(slope for slope, _ in Probe(case).differences().values())
    except ow.SubscriptError:  # other floats may lead to other subscripts
        return False


def draw_smooth(seed, longest):
    for attempt in itertools.count():
        case = draw_case(1000 * seed + attempt, longest, LARGEST)
        if is_smooth(case):
            return case


def check_gradient(case, way):
    ow.configure(device="eval")
    probe = Probe(case)
    differences = probe.differences()
    if not differences:
        return
    ow.configure(**way.settings)
    ow.set_num_threads(way.thread_counts[0])
    answer = ow.grad(probe.op, list(differences))(**probe.arguments, **probe.seeds)
    gradients = answer if isinstance(answer, tuple) else (answer,)
    for (name, (expected, error)), gradient in zip(differences.items(), gradients, strict=True):
        actual = (gradient * probe.directions[name]).sum()
        assert abs(actual - expected) <= error, (
            f"the slope along {name} is wrong; at {actual}, not {expected}"
        )


def gradient_fault(case, way):
    return fault_of(case, way, check_gradient)
