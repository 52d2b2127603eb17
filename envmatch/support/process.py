"""Child processes with a time limit. A crash or a hang is a result, never an exception."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from envmatch.model.snapshot import Failure
from envmatch.support.launch import launch, probe_command
from envmatch.support.signals import stop_signals_postponed
from envmatch.support.text import without_credentials

# cuInit alone can take over ten seconds on a large machine without persistence mode.
PROBE_SECONDS = 30.0
# Separates a probe's answers from whatever site hooks and libraries print.
MARKER = "@envmatch "
# Time to drain a child that finished, or was killed, while we waited for another.
_GRACE_SECONDS = 0.5
_WINDOWS_EXCEPTIONS = 0xC0000000

_running: set["Child"] = set()


class Outcome(Struct, frozen=True):
    returncode: int | None
    """None if it could not be started or ran out of time."""
    stdout: str = ""
    stderr: str = ""
    timed_out_after: float | None = None

    def events(self) -> list[dict[str, Any]]:
        """What a probe reported before it ended, however it ended."""
        events = []
        for line in self.stdout.splitlines():
            _, marked, payload = line.partition(MARKER)
            if marked:
                with contextlib.suppress(ValueError):
                    events.append(json.loads(payload))
        return events

    def failure(self) -> Failure | None:
        """Why a probe did not reach its end."""
        events = self.events()
        if any("done" in event for event in events):
            return None
        step = next((event["step"] for event in reversed(events) if "step" in event), "start")
        for event in events:
            if "failure" in event:
                reported = {**event["failure"], "step": step}
                return Failure(**{**reported, "message": _tidy(reported["message"])})
        kind: Any = "crash" if self.timed_out_after is None else "hang"
        return Failure(kind=kind, step=step, message=self.ending())

    def ending(self) -> str:
        """How the process ended, with its last words."""
        if self.timed_out_after is not None:
            return f"no answer within {self.timed_out_after:g} s"
        last_words = _tidy(self.stderr.strip().rpartition("\n")[2])
        if self.returncode is None:
            return last_words
        ending = f"exit status {self.returncode}"
        if self.returncode >= _WINDOWS_EXCEPTIONS:
            ending = f"ended by exception 0x{self.returncode:X}"
        elif self.returncode < 0:
            with contextlib.suppress(ValueError):
                ending = f"killed by {signal.Signals(-self.returncode).name}"
        return f"{ending}: {last_words}" if last_words else ending


def _tidy(message: str) -> str:
    return without_credentials(message)[:2000]


class Child:
    """Starts at once, so that several run side by side until each is asked for its outcome."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._process: subprocess.Popen[bytes] | OSError
        with no_orphans(), stop_signals_postponed():
            try:
                self._process = launch(command)
            except OSError as error:
                self._process = error
            else:
                _running.add(self)

    def outcome(self) -> Outcome:
        process = self._process
        if isinstance(process, OSError):
            return Outcome(None, stderr=process.strerror or str(process))
        try:
            remaining = max(self._deadline - time.monotonic(), _GRACE_SECONDS)
            stdout, stderr = process.communicate(timeout=remaining)
            return Outcome(process.returncode, _text(stdout), _text(stderr))
        except subprocess.TimeoutExpired:
            self.kill()
            try:
                stdout, stderr = process.communicate(timeout=_GRACE_SECONDS)
            except subprocess.TimeoutExpired as stuck:
                # A process waiting inside the kernel driver survives even SIGKILL.
                stdout, stderr = stuck.stdout or b"", stuck.stderr or b""
            return Outcome(None, _text(stdout), _text(stderr), self._timeout)
        finally:
            self.kill()
            _running.discard(self)

    def kill(self) -> None:
        if isinstance(self._process, OSError) or self._process.returncode is not None:
            return
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                _kill_tree(self._process.pid)
            else:
                os.killpg(self._process.pid, signal.SIGKILL)


def _kill_tree(pid: int) -> None:
    """Windows has no process groups to kill, and a shim's program outlives the shim."""
    import psutil

    with contextlib.suppress(psutil.Error):
        first = psutil.Process(pid)
        for process in (first, *first.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def start_probe(python: str, name: str, *arguments: str, timeout: float) -> Child:
    return Child(probe_command(python, name, *arguments), timeout)


@contextlib.contextmanager
def no_orphans() -> Iterator[None]:
    """Children have sessions of their own, so Ctrl-C reaches them only through us."""
    try:
        yield
    except BaseException:
        kill_children()
        raise


def kill_children() -> None:
    for child in list(_running):
        child.kill()
