"""Reading system files that may be absent."""

import os
from pathlib import Path


def text_of(path: Path) -> str:
    """Empty where the file is absent or unreadable."""
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def bytes_of(path: Path | str) -> bytes:
    """Empty where the file is absent or unreadable."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def text_or_why(path: Path, fact: str, unknown: dict[str, str]) -> str:
    """Like `text_of`, but a file that exists and cannot be read is noted under `fact`."""
    try:
        return path.read_text("utf-8", "replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        unknown[fact] = f"{path} cannot be read: {error.strerror}"
        return ""


def names_in(folder: Path | str) -> list[str]:
    """Empty where the folder is absent or unreadable."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []
