"""The command line: `python -m distal_legate [run [--ranks N] prog.py [ARG...]]`."""

import argparse
import json
import os
import runpy
import shlex
import sys
from importlib.metadata import files
from pathlib import Path
from typing import NoReturn

from distal_legate.cli import self_check
from distal_legate.integrations.numpy_patch import patch_numpy
from distal_legate.runtime import cluster, config, resources, startup
from distal_legate.runtime.workarounds import polling


def main(arguments: list[str]) -> None:
    if not arguments:
        sys.exit(0 if self_check.report() else 1)
    parser = _parser()
    # As with the launcher, everything from the first .py file on belongs to the program.
    split = next((n for n, word in enumerate(arguments) if word.endswith(".py")), len(arguments))
    options, launcher_flags = parser.parse_known_args(arguments[:split])
    program = arguments[split:]
    if not program:
        parser.error("name a program, a file that ends in .py")
    if not Path(program[0]).is_file():
        parser.error(f"there is no file {program[0]}")
    if options.command == "rank":
        if launcher_flags:
            parser.error(f"rank takes no flags, got {shlex.join(launcher_flags)}")
        _run_as_rank([*program, *options.arguments], patches=options.patch_numpy)
    elif options.ranks < 1:
        parser.error(f"--ranks must be at least 1, got {options.ranks}")
    else:
        _launch(options.ranks, launcher_flags, program, patches=options.patch_numpy)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m distal_legate",
        description="With no arguments, describe this installation and check that it works.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        prog=f"{parser.prog} run",
        usage="%(prog)s [--ranks N] [--patch-numpy] [FLAG...] prog.py [ARG...]",
        help="run a program on several ranks of this machine",
        epilog="Each FLAG goes to the legate launcher, such as --cpus 2 or --sysmem 4000 (MiB). "
        "Both are for one rank; by default the ranks share the machine evenly.",
        allow_abbrev=False,
    )
    run.add_argument("--ranks", type=int, default=1, metavar="N", help="how many processes")
    rank = commands.add_parser(
        "rank",
        prog=f"{parser.prog} rank",
        usage="%(prog)s [--patch-numpy] prog.py [ARG...]",
        help="run a program as one rank of a job that mpirun or srun started",
    )
    rank.add_argument("--arguments", type=json.loads, default=[], help=argparse.SUPPRESS)
    for command in (run, rank):
        command.add_argument(
            "--patch-numpy", action="store_true", help="compile numpy.einsum and numpy.tensordot"
        )
    return parser


def _launch(
    ranks: int, launcher_flags: list[str], program: list[str], *, patches: bool
) -> NoReturn:
    """Become the `legate` launcher, which starts each rank with the `rank` command."""
    environment = dict(os.environ)
    # The program's arguments travel as one word, since mpirun takes a lone ":" for its own.
    arguments = f"--arguments={json.dumps(program[1:])}"
    # A rank that had to restart itself for the library would import the package twice.
    python = [sys.executable, "-P", polling.__file__] if ranks > 1 else [sys.executable]
    options = [arguments, "--patch-numpy"] if patches else [arguments]
    as_rank = shlex.join([*python, "-P", "-m", "distal_legate", "rank", *options])
    flags = ["--run-mode", "exec", "--wrapper-inner", as_rank]
    launcher = _script("legate")
    if ranks > 1:
        if not cluster.has_networking():
            sys.exit(
                f"Cannot run {ranks} ranks: this Legate was built without networking. "
                + cluster.INSTALL_ADVICE
            )
        flags += ["--launcher", "mpirun", "--nodes", "1", "--ranks-per-node", str(ranks)]
        flags += ["--launcher-extra=--oversubscribe"]
        environment["PATH"] = os.pathsep.join([str(launcher.parent), *os.get_exec_path()])
        if os.geteuid() == 0:
            environment.setdefault("OMPI_ALLOW_RUN_AS_ROOT", "1")
            environment.setdefault("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        # A rank cannot tell whether its affinity is its own or the whole job's. Here it is known.
        cpus = config.cpus_for(resources.usable_cores() // ranks)
        environment["LEGATE_CONFIG"] = f"--cpus {cpus} {os.environ.get('LEGATE_CONFIG', '')}"
    command = [sys.executable, str(launcher), *flags, *launcher_flags, program[0]]
    os.execve(sys.executable, command, environment)


def _script(package: str) -> Path:
    """The command that a package of this environment installed under its own name."""
    script = next(file for file in files(package) or () if file.parts[-2:] == ("bin", package))
    return Path(script.locate()).resolve()


def _run_as_rank(program: list[str], *, patches: bool) -> None:
    """Run the program as `python` would, except that any failure of it ends the whole job."""
    if cluster.job_size()[0] > 1:
        polling.restart_with_gentle_polling()
    path = Path(program[0]).absolute()
    if patches:
        patch_numpy()
    sys.argv = program
    sys.path.insert(0, str(path.resolve().parent))
    # This comes now, since the program may start Legate itself by importing cupynumeric.
    with startup.prepared():
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit as stop:
            sys.exit(stop.code)  # sys.exit is guarded, which a plain raise is not
        except Exception as error:
            _report(error, path)
            sys.exit(1)


def _report(error: Exception, program: Path) -> None:
    """Show a traceback that starts in the program, as it does under `python`."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(program):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
