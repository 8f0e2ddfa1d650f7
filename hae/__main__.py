"""`python -m hae` is the `hae` command, for a checkout that is not installed."""

import sys

from hae.cli import main

if __name__ == "__main__":
    sys.exit(main())
