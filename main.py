"""Trains, evaluates and samples BigGAN. See `python main.py --help`."""

import sys

from configs.console import show_messages
from configs.errors import exit_code_of
from configs.flags import help_text, parse_flags, wants_help


def main(arguments: list[str]) -> int | None:
    if wants_help(arguments):
        print(help_text())
        return 0
    given = parse_flags(arguments)
    from launch.modes import run_mode  # Late, so that help and flag errors come at once.

    return run_mode(given)


if __name__ == "__main__":
    show_messages()
    sys.exit(exit_code_of(lambda: main(sys.argv[1:])))
