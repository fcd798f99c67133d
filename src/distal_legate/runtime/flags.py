"""Parses Legate's flags, since Legate itself exits the process on one that it cannot parse."""

import argparse
import os
import shlex
from typing import NoReturn

_COUNT_FLAGS = ["cpus", "gpus", "omps", "ompthreads", "numamem", "fbmem", "zcmem", "regmem"]
_POSITIVE_FLAGS = [
    *("sysmem", "utility", "max-exception-size", "window-size"),
    *("min-cpu-chunk", "min-gpu-chunk", "min-omp-chunk"),
    *("field-reuse-fraction", "field-reuse-frequency"),
]
_TEXT_FLAGS = ["cuda-driver-path", "logdir", "profile-name"]
_SWITCHES = [
    *("auto-config", "consensus", "disable-mpi", "experimental-copy-path", "freeze-on-error"),
    *("help", "inline-task-launch", "io-use-vfd-gds", "log-to-file", "profile", "provenance"),
    *("show-config", "show-memory-usage", "show-progress", "single-controller-execution"),
    *("use-empty-task", "version", "warmup-nccl"),
]
_LOG_LEVELS = ["all", "debug", "info", "error", "none"]


def user_text() -> str:
    return os.environ.get("LEGATE_CONFIG", "")


def is_automatic(flags: argparse.Namespace) -> bool:
    """Whether Legate's own configuration is on."""
    if flags.auto_config is None:
        return os.environ.get("LEGATE_AUTO_CONFIG") != "0"
    return bool(flags.auto_config)


def refuse(text: str, reason: object) -> NoReturn:
    raise ValueError(f"LEGATE_CONFIG={text!r}: {reason}") from None


def parse(text: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in _COUNT_FLAGS:
        parser.add_argument(f"--{flag}", type=_count)
    for flag in _POSITIVE_FLAGS:
        parser.add_argument(f"--{flag}", type=_positive)
    for flag in _TEXT_FLAGS:
        parser.add_argument(f"--{flag}")
    parser.add_argument("--logging", type=_log_levels)
    for flag in _SWITCHES:
        parser.add_argument(f"--{flag}", type=_switch, nargs="?", const=True)
    try:
        flags, unknown = parser.parse_known_args(shlex.split(text))
    except (argparse.ArgumentError, ValueError) as error:
        refuse(text, error)
    if unknown:
        refuse(text, f"Legate has no flag {unknown[0]}")
    return flags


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
