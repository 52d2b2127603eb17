"""Compares a distribution's RECORD with the files that are really there."""

import os
import re
from pathlib import Path

from envmatch.collect.files import bytes_of, text_of

MOST_KEPT = 20
# An empty file, such as the __init__.py that NVIDIA's wheels share, is lost without harm.
_CODE = re.compile(rb"\.(?:py|pyd|dll|so[0-9.]*)(?=,[^,\n]*,(?!0\r*$))", re.MULTILINE)
# Container images are often slimmed by deleting these, which no import needs.
_DISPENSABLE = r"(^|/)(tests?|docs?|examples?|benchmarks?|include)/|^setup\.py$"


def lost_files(info: Path) -> tuple[str, ...]:
    """Return the first few modules and libraries of a distribution that are gone or empty."""
    if info.suffix != ".dist-info":
        return ()
    if not os.path.exists(info / "RECORD"):
        # Debian and some builds drop the RECORD on purpose, so only the top folders can tell.
        tops = text_of(info / "top_level.txt").split()
        present = {name.partition(".")[0] for name in os.listdir(info.parent)} if tops else set()
        return tuple(tops[:MOST_KEPT]) if present.isdisjoint(tops) else ()
    site, record = os.fsencode(f"{info.parent}{os.sep}"), bytes_of(info / "RECORD")
    # Searching for the ending first skips thousands of headers at once.
    ends = [match.end() for match in _CODE.finditer(record)]
    paths = [record[record.rfind(b"\n", 0, end) + 1 : end] for end in ends]
    lost = [
        path.decode("utf-8", "replace")
        for path in paths
        if not path.startswith((b"..", b'"')) and _is_lost(site + path)
    ]
    needed = [path for path in lost if not re.search(_DISPENSABLE, path)]
    return tuple(sorted(needed, key=lambda path: (path.count("/"), path))[:MOST_KEPT])


def _is_lost(path: bytes) -> bool:
    try:
        return os.stat(path).st_size == 0 and not path.endswith(b"__init__.py")
    except (FileNotFoundError, NotADirectoryError):
        # Some images keep only the bytecode, in the source's place.
        return not os.path.exists(path + b"c")
    except (OSError, ValueError):
        return False
