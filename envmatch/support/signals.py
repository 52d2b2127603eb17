"""Handling the signals that ask a program to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# Ctrl-C, a scheduler's time limit, and a closed terminal.
_STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


@contextlib.contextmanager
def on_stop_signals(handler: "signal._HANDLER") -> Iterator[None]:
    """Handle each signal that asks a program to stop, apart from those that nohup ignores."""
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as restoring:
        for number in _STOP_SIGNALS:
            if is_main and signal.getsignal(number) not in (signal.SIG_IGN, None):
                restoring.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextlib.contextmanager
def stop_signals_postponed() -> Iterator[None]:
    """Let a stop signal take effect at the end of the block.

    Starting a process or thread needs this. It runs before the call returns, so an interrupt in
    between would lose the only means to end it.
    """
    arrived: list[int] = []
    try:
        # A signal mask would be inherited by the child, and would not cover other threads.
        with on_stop_signals(lambda number, _: arrived.append(number)):
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])
