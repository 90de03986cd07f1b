"""``python -m leafscape``."""

import sys

from leafscape.cli import main

if __name__ == "__main__":
    sys.exit(main())
