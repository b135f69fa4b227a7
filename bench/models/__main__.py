"""The entry point of `python -m bench.models`."""

import argparse
from pathlib import Path

from bench.models import FOLDER, NAMES, model_path


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.models",
        description="Exports models with random weights to ONNX, each with two feeds.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"some of {' '.join(NAMES)} (default: all)")
    add("--tiny", action="store_true", help="narrow and shallow versions, in FOLDER/tiny")
    add("--folder", type=Path, default=FOLDER, help="for the files (default: %(default)s)")
    options = parser.parse_args()
    for name in options.names:
        if name not in NAMES:
            parser.error(f"{name!r} is not one of {' '.join(NAMES)}")

    from bench.models.export import export  # Late: PyTorch takes seconds to load.

    for name in options.names or NAMES:
        path = model_path(options.folder, name, options.tiny)
        export(name, options.tiny, path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
