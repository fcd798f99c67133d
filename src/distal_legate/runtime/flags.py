"""Reads the flags of Legate's that the package needs, and has Legate check the others.

Legate exits the process on a flag that it cannot parse, so it sees those first in another process.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from functools import cache
from typing import NoReturn

from distal_legate.options import getenv
from distal_legate.runtime import cluster
from distal_legate.runtime.workarounds import libcuda

_COUNT_FLAGS = ["cpus", "gpus", "omps", "numamem", "fbmem", "regmem"]
_POSITIVE_FLAGS = ["sysmem", "utility"]
_LOG_LEVELS = ["all", "debug", "info", "error", "none"]
#: The line of Legate's output that says what is wrong: its parser's, or an exception's.
_REASON = re.compile(r"^(?:== LEGATE ERROR:|LEGATE ERROR: #0) (.+)", re.MULTILINE)
_TRIAL = "import runpy, sys; runpy.run_path(sys.argv[1])['load'](); import legate.core"


def user_text() -> str:
    return os.fsdecode(text) if (text := getenv(b"LEGATE_CONFIG")) else ""


def is_automatic(flags: argparse.Namespace) -> bool:
    """Whether Legate's own configuration is on."""
    if flags.auto_config is None:
        return os.environ.get("LEGATE_AUTO_CONFIG") != "0"
    return bool(flags.auto_config)


def refuse(text: str, reason: object) -> NoReturn:
    raise ValueError(f"LEGATE_CONFIG={text!r}: {reason}") from None


def parse(text: str) -> argparse.Namespace:
    """The flags that the package reads. `others` has the remaining words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in _COUNT_FLAGS:
        parser.add_argument(f"--{flag}", type=_count)
    for flag in _POSITIVE_FLAGS:
        parser.add_argument(f"--{flag}", type=_positive)
    parser.add_argument("--logging", type=_log_levels)
    parser.add_argument("--auto-config", type=_switch, nargs="?", const=True)
    try:
        flags, others = parser.parse_known_args(shlex.split(text))
    except (argparse.ArgumentError, ValueError) as error:
        refuse(text, error)
    flags.others = others
    return flags


@cache
def check_others(text: str) -> None:
    """Raise if Legate refuses a flag that the package does not read."""
    if not (others := parse(text).others):
        return
    # With --help last, Legate exits as soon as it has parsed the rest.
    variables = cluster.without_job(os.environ) | {"LEGATE_CONFIG": shlex.join([*others, "--help"])}
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _TRIAL, libcuda.__file__],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if trial.returncode:
        found = _REASON.search(trial.stderr)
        refuse(text, found[1] if found else trial.stderr.strip())


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _positive(text: str) -> int:
    if _count(text) == 0:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return int(text)


def _log_levels(text: str) -> str:
    for entry in filter(None, text.split(",")):
        logger, _, level = entry.partition("=")
        if not logger or not (level in _LOG_LEVELS or level.isdecimal()):
            raise argparse.ArgumentTypeError(
                f"expected logger=level with a level among {', '.join(_LOG_LEVELS)}, got {entry!r}"
            )
    return text


def _switch(text: str) -> bool:
    if text.lower() in ("", "1", "t", "true", "y", "yes"):
        return True
    if text.lower() in ("0", "f", "false", "n", "no"):
        return False
    raise argparse.ArgumentTypeError(f"expected true or false, got {text!r}")
