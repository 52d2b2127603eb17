"""The command line. Each command is a module, imported only when it is used."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from envmatch.model.release import __version__
from envmatch.support.errors import InputError
from envmatch.support.signals import stop_signals_postponed
from envmatch.support.streams import prepare_streams
from envmatch.support.text import printable, without_credentials

# A command's module has EXAMPLE, configure(parser) and run(arguments) -> exit status.
COMMANDS = {
    "doctor": "find out what is wrong here, and print the commands that fix it",
    "resolve": "print the commands that install builds which will work",
    "smoke": "run small kernels on each GPU and check their values",
    "snapshot": "save what is known about this machine, to examine it elsewhere",
    "install": "resolve, install with pip or uv, and prove the result",
    "fix": "mend a project's own files, so that its tool installs builds that work",
    "inspect": "show the GPU code in a wheel, a library or an installed package",
    "explain": "find the root cause in a pasted log",
    "check": "validate CI matrices, requirements, Dockerfiles and DataLoader code",
    "fleet": "gather a cluster's nodes, and find one plan for them all",
    "matrix": "show, update or validate the compatibility data, or write a CI matrix",
    "completion": "print a completion script for a shell",
}
USAGE_ERROR = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """Build the parser of every command, or `only` of one. An unknown name gets the bare list."""
    parser = argparse.ArgumentParser(
        prog="envmatch",
        description="Find out why a GPU does not work in Python, and which packages would.",
        epilog="example:\n  envmatch doctor",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"envmatch {__version__}")
    add_commands(parser, {only: COMMANDS[only]} if only in COMMANDS else COMMANDS, only=only)
    return parser


def add_commands(
    parser: argparse.ArgumentParser,
    summaries: dict[str, str],
    prefix: str = "",
    only: str | None = None,
) -> None:
    commands = parser.add_subparsers(dest=f"{prefix}command", metavar="COMMAND", required=True)
    for name, summary in summaries.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if only in (None, name):
            module = import_module(f"envmatch.cli.{prefix}{name}")
            module.configure(command)
            command.epilog = f"example:\n  {module.EXAMPLE}"
            if hasattr(module, "run"):
                command.set_defaults(run=module.run)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        prepare_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        if argv is None:
            # Ending by an exception lets every command stop its children.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            _demote_pythonpath()
            _restore_path()
            _collect_garbage_rarely()
            _start_probes(words)
        arguments = _parse(words)
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        return _complain(str(error))
    except KeyboardInterrupt:
        print("envmatch: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except Exception as error:
        if os.environ.get("ENVMATCH_DEBUG"):
            raise
        return _complain(
            f"unexpected {type(error).__name__}: {error} (ENVMATCH_DEBUG=1 shows where)"
        )
    return status


def _start_probes(words: list[str]) -> None:
    """Ask the driver while the rest of envmatch loads, where the command is sure to."""
    elsewhere = any(word.startswith(("--snapshot", "--help", "-h")) for word in words)
    if words[:1] in (["doctor"], ["snapshot"], ["smoke"]) and not elsewhere:
        from envmatch.support.launch import driver_probes, start_ahead

        start_ahead(driver_probes())


def _restore_path() -> None:
    """uvx puts envmatch's own environment first on PATH, where it would hide the user's Python."""
    first, _, rest = os.environ.get("PATH", "").partition(os.pathsep)
    activated = os.environ.get("VIRTUAL_ENV") == sys.prefix
    if "UV" in os.environ and first == os.path.dirname(sys.executable) and not activated:
        os.environ["PATH"] = rest


def _collect_garbage_rarely() -> None:
    """Imports and tables make many objects that live to the end, so searching them is waste."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _demote_pythonpath() -> None:
    """PYTHONPATH belongs to the examined environment, whose packages must not replace ours."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    theirs = {os.path.abspath(entry) for entry in entries if entry}
    sys.path.sort(key=theirs.__contains__)


def _parse(words: list[str]) -> argparse.Namespace:
    # An import can swallow an interrupt. msgspec's does, and then crashes at its first use.
    with stop_signals_postponed():
        parser = build_parser(only=words[0] if words else "")
    arguments, rest = parser.parse_known_args(words)
    # argparse takes a list of positionals only in one run; users put options between them.
    trailing = getattr(arguments, "trailing", None)
    if rest and (trailing is None or any(word.startswith("-") for word in rest)):
        parser.error(printable(without_credentials(f"unrecognized arguments: {' '.join(rest)}")))
    if trailing:
        setattr(arguments, trailing, [*getattr(arguments, trailing), *rest])
    return arguments


def _complain(message: str) -> int:
    print(f"envmatch: error: {printable(without_credentials(message))}", file=sys.stderr)
    return USAGE_ERROR
