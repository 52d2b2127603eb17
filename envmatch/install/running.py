"""Running pip or uv in the user's sight, and stopping it."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from envmatch.support.signals import on_stop_signals, stop_signals_postponed

_STOP_SECONDS = 10
_PULSE_SECONDS = 0.5
_STDERR = 2


class StepFailed(Exception):
    """Names the step. The installer has already said why."""


def run_visibly(
    step: str,
    command: Sequence[str],
    variables: Mapping[str, str] | None = None,
    *,
    locks: Sequence[int] = (),
    pulse: Callable[[], None] = lambda: None,
    log: IO[bytes] | None = None,
) -> None:
    """Run a command with its output on stderr or in `log`, calling `pulse` while it lives."""
    sys.stderr.flush()
    process = None
    try:
        with stop_signals_postponed():
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log or _STDERR,
                    stderr=log,
                    env=variables,
                    pass_fds=() if sys.platform == "win32" else locks,
                )
            except OSError as error:
                why = f"cannot run {command[0]}: {error.strerror}"
                raise StepFailed(f"{step} failed: {why}") from None
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_PULSE_SECONDS)
            pulse()
    except KeyboardInterrupt:
        raise StepFailed(f"{step} was interrupted") from None
    finally:
        if process:
            _stop(process)
    if process.returncode:
        raise StepFailed(f"{step} failed with exit status {process.returncode}")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """An interrupt lets the installer delete its downloads."""
    with on_stop_signals(signal.SIG_IGN):
        try:
            process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
