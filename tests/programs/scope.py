"""What a program being drawn may use so far."""

import collections
import random

from oracle import FLOATS, INTEGERS, TYPES

from .tree import ZERO, Literal, Name, Range, Tensor

SIZES = (Name("N"), Name("M"), Name("K"), Name("L"))


class Scope(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.sizes = SIZES[: self.choice([1, 2, 2, 2, 2, 2, 3, 3, 4])]
        self.usual_type = self.choice(["f32"] * 12 + ["i32"] * 2 + FLOATS + TYPES)
        self.tensors = []  # those in sight, the latest last
        self.views = set()
        self.results = []
        self.wants_room = False  # a pattern is fast only if all its sizes are fairly long
        self.counts = collections.Counter()

    def chance(self, probability):
        return self.random() < probability

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def recent(self, tensors):
        if self.chance(0.25):
            return self.choice(tensors)
        return tensors[-1 - min(int(self.expovariate(0.7)), len(tensors) - 1)]

    def name(self, letter):
        self.counts[letter] += 1
        return f"{letter}{self.counts[letter]}"

    def type(self):
        return self.usual_type if self.chance(0.75) else self.choice(TYPES)

    def number_type(self):
        name = self.type()
        return self.choice(INTEGERS) if name == "bool" else name

    def extent(self):
        if self.chance(0.1):
            return Literal(self.choice([1, 2, 3, 3, 4, 5, 8, 17]))
        return self.choice(self.sizes)

    def shape(self):
        """Mostly the shape of a tensor in sight, or a part of it."""
        shape = self.recent(self.tensors).shape if self.tensors else ()
        if not shape or self.chance(0.35):
            shape = self.sizes + (self.extent(),) * self.chance(0.12)
        if self.chance(0.15):
            shape = self.shuffled(shape)
        if self.chance(0.35):
            shape = [extent for extent in shape if self.chance(0.55)]
        return tuple(shape[:4])

    def over(self, extent, start=ZERO):
        return Range(self.name("j"), start, extent)

    def ranges(self, shape):
        return tuple(self.over(extent) for extent in shape)

    def new_input(self, type_name, shape):
        tensor = Tensor(self.name("x"), type_name, tuple(shape))
        self.tensors.insert(0, tensor)
        return tensor
