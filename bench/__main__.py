"""The entry point of `python -m bench`."""

import logging

from bench import process
from bench.options import parse_options


def main() -> None:
    options = parse_options()
    if not options.device:
        process.restart_with_environment()
        process.pin_to_cores()
    logger = logging.getLogger("bench")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO if options.verbose else logging.WARNING)
    logger.propagate = False

    from bench import gpu, sections  # Late: libraries size their thread pools as they load.

    (gpu if options.device else sections).run(options)


if __name__ == "__main__":
    main()
