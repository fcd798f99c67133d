"""`python -m distal_legate`."""

import sys

from distal_legate.cli.main import main

main(sys.argv[1:])
