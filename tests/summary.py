"""What `explain` says of a call, taken apart."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import opweld as ow

BENCHMARKS = Path(__file__).parent.parent / "bench" / "ops"


def benchmark_text(name):
    """A formula of the benchmarks, as the operator `f`."""
    return (BENCHMARKS / f"{name}.ow").read_text().replace(f"op {name}(", "op f(")


def untouched(*shape, dtype=np.float32):
    """A tensor that takes no memory as long as it is only explained."""
    return np.empty(shape, dtype)


@dataclass
class Summary:
    text: str

    @property
    def kernels(self):
        return re.findall(r"^kernel \d+: (.*)$", self.text, re.MULTILINE)

    @property
    def temporaries(self):
        """Bytes by name."""
        found = re.findall(r"^temporary (.*?): .*, (\d+) bytes", self.text, re.MULTILINE)
        return {name: int(size) for name, size in found}

    @property
    def traffic(self):
        return sum(map(int, re.findall(r"^ +traffic: (\d+) bytes", self.text, re.MULTILINE)))

    @property
    def refusals(self):
        return re.findall(r"^ +not fused with kernel \d+: (.*)$", self.text, re.MULTILINE)

    def tile(self, dimension):
        """The tile of a dimension such as "y[0]"."""
        found = re.search(rf"^ +tiles:.* {re.escape(dimension)} (\d+) of", self.text, re.MULTILINE)
        assert found, f"there is no tile of {dimension} in\n{self.text}"
        return int(found[1])


def summarise(operator, *arguments, **named):
    return Summary(ow.explain(operator, *arguments, emit="summary", **named))
