"""What the examples' command lines share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import distal_legate as dl


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be at least {least}")
        return int(text)

    return count


def read_or_exit(path: Path, **storage: object) -> dl.Tensor:
    try:
        return dl.read(path, **storage)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
