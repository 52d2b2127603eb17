"""The environment that an install goes into, held for that install alone."""

import contextlib
import os
import shutil
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from envmatch.collect.environment.interpreter import ask_interpreter, find_interpreter
from envmatch.collect.environment.journal import JOURNAL, LOCK
from envmatch.install.backup import Backup
from envmatch.install.distributions import Installed, installed_in
from envmatch.install.lock import locked
from envmatch.support.errors import InputError
from envmatch.support.signals import on_stop_signals

Progress = Callable[[str], None]


class Site:
    """An environment that exists, or a virtual environment that is still to be made."""

    def __init__(self, python: str | None, venv: str | None) -> None:
        self.python, self.venv = python, venv
        self.locks: tuple[int, ...] = ()
        self._held = contextlib.ExitStack()

    @property
    def is_new(self) -> bool:
        venv = self.venv
        if venv is None or os.path.exists(os.path.join(venv, "pyvenv.cfg")):
            return False
        if os.path.lexists(venv) and (not os.path.isdir(venv) or os.listdir(venv)):
            raise InputError(f"{venv} exists and is not a virtual environment")
        return True

    @property
    def executable(self) -> str:
        """The environment's interpreter or, for a new one, the interpreter that will make it."""
        return find_interpreter(self.python if self.is_new else self.venv or self.python)

    @contextlib.contextmanager
    def held(self, progress: Progress) -> Iterator[None]:
        """Wait until no other install works here, and keep others waiting until the end."""
        with self._held:
            if self.venv:
                folder = Path(os.path.abspath(self.venv))
                self._lock(folder.with_name(f".{folder.name}{LOCK}"), progress)
            if not self.is_new:
                self.hold_packages(progress)
            yield

    def hold_packages(self, progress: Progress) -> None:
        folder = self.backup().folder
        with contextlib.suppress(OSError):
            folder.parent.mkdir(parents=True, exist_ok=True)
        self._lock(folder.with_name(LOCK), progress)
        if not os.path.lexists(folder / JOURNAL):
            # An install that was killed after its last step leaves the old files behind.
            shutil.rmtree(folder, ignore_errors=True)

    def backup(self) -> Backup:
        return Backup(ask_interpreter(self.executable))

    def installed(self) -> dict[str, Installed]:
        return {} if self.is_new else installed_in(ask_interpreter(self.executable).path)

    def was_left_unfinished(self) -> bool:
        return not self.is_new and self.backup().is_open

    def recover(self, progress: Progress) -> None:
        """End an install that was killed here."""
        backup = self.backup()
        try:
            with on_stop_signals(signal.SIG_IGN):
                undone = backup.recover()
        except OSError as error:
            raise InputError(
                f"the unfinished install cannot be undone: {error}; "
                f"the earlier files stay in {backup.folder}"
            ) from None
        progress(
            "The unfinished install was undone: the earlier packages are back."
            if undone
            else "The unfinished install's packages have been installed since, and they stay."
        )

    def _lock(self, path: Path, progress: Progress) -> None:
        waiting = "Waiting for another install into this environment to end..."
        self.locks += self._held.enter_context(locked(path, lambda: progress(waiting)))
