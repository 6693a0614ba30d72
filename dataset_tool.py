"""Makes and inspects data sets: create | info | check | extract | compare | display."""

import sys

if __name__ == "__main__":
    from records.tool.command_line import main

    sys.exit(main(sys.argv[1:]))
