"""Keeps a training run going through crashes, hangs and lost TPUs. See --help."""

import sys

from configs.console import show_messages
from configs.errors import exit_code_of
from launch import supervise_command

if __name__ == "__main__":
    show_messages()
    sys.exit(exit_code_of(lambda: supervise_command.run(sys.argv[1:])))
