"""The command line."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path

from bench.libraries import MODULES

MODEL_SECTIONS = ("float", "quantised", "flow", "classic")  # What `models` stands for on the CPU.
SECTIONS = [
    *"core seeded allocating fused shapes rows loops products small cold written".split(),
    *("models", *MODEL_SECTIONS),
    *"generation memory startup programs standalone sharing gradients plans".split(),
    *"compiled compiling fold".split(),
]
EXAMPLE = "a quick look: python -m bench --sections core --cases transpose --libraries opweld,jax"


def names_among(choices: Collection[str]) -> Callable[[str], list[str]]:
    """A parser of comma-separated names, which it returns in the order of `choices`."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {','.join(choices)}")
        return [name for name in choices if name in names]

    return parse


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Checks and times opweld beside its peers, and prints Markdown tables.",
        epilog=EXAMPLE,
    )
    for option, choices in (("--sections", SECTIONS), ("--libraries", MODULES)):
        text = f"some of {','.join(choices)} (default: all)"
        parser.add_argument(option, type=names_among(choices), default=list(choices), help=text)
    add = parser.add_argument
    add("--cases", nargs="+", default=[""], metavar="TEXT", help="cases with a TEXT in their name")
    add("--seed", type=int, default=1, help="draws the seeded cases (default: %(default)s)")
    add("--rounds", type=positive, default=5, help="turns per library (default: %(default)s)")
    add("--device", help="a GPU, such as cuda or opencl:1, for core, fused, products, models")
    add("--megabytes", type=positive, default=1000, help="of a case there (default: %(default)s)")
    add("--models", type=Path, metavar="FOLDER", help="keeps the exports (default: build/models)")
    add(
        "--published",
        type=Path,
        metavar="FOLDER",
        help="keeps downloads (default: build/published)",
    )
    add("--record", action="store_true", help="rewrite those tables of docs/performance.md")
    add("--list", action="store_true", help="name the chosen cases and time nothing")
    add("--verbose", action="store_true", help="say why a peer cannot do a case")
    options = parser.parse_args()
    is_whole = options.cases == [""] and options.libraries == list(MODULES) and not options.device
    if options.record and not is_whole:
        parser.error(
            "--record takes whole sections on the CPU: no --cases, --libraries or --device"
        )
    return options
