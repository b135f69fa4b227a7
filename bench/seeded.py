"""Draws cases from a seed, so that tuning for the core cases alone does not pay.

Each kind gets four cases, which between them have every element width and every quarter of the
logarithmic range of sizes; one of the four is unaligned. The formulas keep their own types.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import prod
from random import Random

from bench.cases import TYPES, Case, EqualCount, Fill, OneHot, Shape, assign, width
from bench.formulas import Formula

SMALLEST_BYTES = 256 << 10
LARGEST_BYTES = 128 << 20
WIDTHS = (1, 2, 4, 8)
NUMBER_TYPES = [name for name in TYPES if name != "bool"]
DEPTH_RANGES = ((2, 3), (4, 16), (17, 128), (129, 1000))
COLUMN_RANGES = ((31, 128), (129, 700), (701, 4000), (4001, 20000))


@dataclass(frozen=True)
class Slot:
    """What is settled about a case before its kind draws the rest."""

    random: Random
    position: int  # Among the cases of its kind.
    type_name: str
    size: float  # The bytes to move, roughly.
    variant: int  # A shuffled position, for a choice that must not follow the position.

    def other_type(self) -> str:
        return self.random.choice([name for name in TYPES if name != self.type_name])

    def extents(self, rank: int, element_bytes: int) -> Shape:
        """Extents of similar magnitude for the slot's size; the last is odd."""
        count = self.size / element_bytes
        shape = []
        for remaining in range(rank, 1, -1):
            shape.append(max(2, round(count ** (1 / remaining) * 2 ** self.random.uniform(-1, 1))))
            count /= shape[-1]
        return (*shape, max(3, int(count) | 1))


def draw_assign(slot: Slot, kind: str, target: str, order: Shape) -> Case:
    shape = slot.extents(len(order), width(slot.type_name) + width(target))
    return assign(kind, slot.type_name, target, shape, order)


def draw_copy(slot: Slot) -> Case:
    return draw_assign(slot, "copy", slot.type_name, (0,))


def draw_cast(slot: Slot) -> Case:
    return draw_assign(slot, "cast", slot.other_type(), (0,))


def draw_transpose(slot: Slot) -> Case:
    return draw_assign(slot, "transpose", slot.type_name, (1, 0))


def draw_casting_transpose(slot: Slot) -> Case:
    return draw_assign(slot, "transpose", slot.other_type(), (1, 0))


def draw_narrow(slot: Slot) -> tuple[str, int, int, int]:
    """The target type, batch, pixels and channels of a change of image layout."""
    target = "f32" if slot.variant == 0 else slot.type_name
    channels = slot.random.choice((2, 3, 3, 4, 5, 6, 7, 8))
    batch, *image = slot.extents(3, channels * (width(slot.type_name) + width(target)))
    return target, batch, prod(image), channels


def draw_deinterleave(slot: Slot) -> Case:
    target, batch, pixels, channels = draw_narrow(slot)
    return assign("deinterleave", slot.type_name, target, (batch, pixels, channels), (0, 2, 1))


def draw_interleave(slot: Slot) -> Case:
    target, batch, pixels, channels = draw_narrow(slot)
    return assign("interleave", slot.type_name, target, (batch, channels, pixels), (0, 2, 1))


def draw_permute(slot: Slot) -> Case:
    order = list(range(3 + slot.variant))
    # Axes that stay neighbours would merge into a case of lower rank.
    while any(after == before + 1 for before, after in pairwise(order)):
        slot.random.shuffle(order)
    return draw_assign(slot, "permute", slot.type_name, tuple(order))


def draw_one_hot(slot: Slot) -> Case:
    depth = slot.random.randint(*DEPTH_RANGES[slot.variant])
    index_type = slot.random.choice(["i64", "i32", "u8" if depth < 256 else "i16"])
    on_value, off_value = slot.random.choice([(1, 0), (9, 2)])
    return OneHot(
        index_type=index_type,
        result_type=slot.type_name,
        shape=slot.extents(3, width(index_type) + depth * width(slot.type_name)),
        depth=depth,
        axis=slot.position,
        on_value=on_value,
        off_value=off_value,
    )


def draw_equal_count(slot: Slot) -> Case:
    return EqualCount(element_type=slot.type_name, shape=slot.extents(1, 2 * width(slot.type_name)))


def draw_fill(slot: Slot) -> Case:
    shape = slot.extents(2, width(slot.type_name))
    return Fill(result_type=slot.type_name, shape=shape, value=slot.random.randint(1, 100))


KINDS: list[Callable[[Slot], Case]] = [
    draw_copy,
    draw_cast,
    draw_transpose,
    draw_casting_transpose,
    draw_deinterleave,
    draw_interleave,
    draw_permute,
    draw_one_hot,
    draw_equal_count,
    draw_fill,
]


def draw_rows(kind: str, element_bytes: int, slot: Slot) -> Case:
    columns = slot.random.randint(*COLUMN_RANGES[slot.variant])
    return Formula(kind=kind, shape=(max(2, round(slot.size / element_bytes / columns)), columns))


def draw_image(slot: Slot) -> Case:
    channels = (3, 3, 4, 2)[slot.variant]
    pixels = slot.size / channels / (width("u8") + width("f32"))
    image = [slot.random.randint(24, min(640, int(pixels**0.5))) for _ in range(2)]
    return Formula(kind="normalise_image", shape=(round(pixels / prod(image)), *image, channels))


FORMULA_KINDS: list[Callable[[Slot], Case]] = [
    partial(draw_rows, "softmax_rows", 8),
    partial(draw_rows, "add_layer_norm", 12),
    partial(draw_rows, "smoothed_loss", 4),
    draw_image,
]


def draw_slots(random: Random) -> list[Slot]:
    count = len(WIDTHS)
    widths, quarters, variants = (random.sample(range(count), count) for _ in range(3))
    slots = []
    for position in range(count):
        names = [name for name in NUMBER_TYPES if width(name) == WIDTHS[widths[position]]]
        fraction = (quarters[position] + random.random()) / count
        size = SMALLEST_BYTES * (LARGEST_BYTES / SMALLEST_BYTES) ** fraction
        slots.append(Slot(random, position, random.choice(names), size, variants[position]))
    return slots


def draw_cases(kinds: list[Callable[[Slot], Case]], seed: int) -> list[Case]:
    random = Random(seed)
    cases = []
    for draw in kinds:
        unaligned_position = random.randrange(len(WIDTHS))
        for slot in draw_slots(random):
            cases.append(replace(draw(slot), unaligned=slot.position == unaligned_position))
    return cases


def seeded_cases(seed: int) -> list[Case]:
    return draw_cases(KINDS, seed)


def seeded_formulas(seed: int) -> list[Case]:
    return draw_cases(FORMULA_KINDS, seed)
