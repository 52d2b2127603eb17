"""Starts child processes. It imports little, so that a probe can run while envmatch loads."""

import atexit
import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence

from envmatch.support.signals import stop_signals_postponed

PROBES = os.path.join(os.path.dirname(os.path.dirname(__file__)), "probes")

_ahead: dict[tuple[str, ...], "subprocess.Popen[bytes]"] = {}


def probe_command(python: str, name: str, *arguments: str) -> list[str]:
    # Examining an environment must not write bytecode into it.
    flags = [] if python == sys.executable else ["-B"]
    return [python, *flags, os.path.join(PROBES, f"{name}.py"), *arguments]


def driver_probes() -> tuple[list[str], list[str]]:
    """Return the commands that ask NVML and the CUDA driver about the GPUs."""
    return probe_command(sys.executable, "nvml"), probe_command(sys.executable, "libcuda", "list")


def launch(command: Sequence[str]) -> "subprocess.Popen[bytes]":
    """Start a command in a session of its own, unless it was started ahead."""
    return _ahead.pop(tuple(command), None) or subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def start_ahead(commands: Sequence[Sequence[str]]) -> None:
    """Start commands that `launch` will be asked for. Those that it is not end with us."""
    atexit.register(_end_unclaimed)
    for command in commands:
        with stop_signals_postponed(), contextlib.suppress(OSError):
            _ahead[tuple(command)] = launch(command)


def _end_unclaimed() -> None:
    for process in _ahead.values():
        process.kill()
