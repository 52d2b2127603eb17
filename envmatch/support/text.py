"""Handling of text that came from outside, and small aids to wording."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from envmatch.support.errors import InputError

# Most runs meet no URL, so its patterns are compiled only when used.
# In an ssh URL, a user without a password is part of the address.
_CREDENTIALS = r"(?<=://)(?!(?<=ssh://)[\w.-]+@)[^/\s\"]*@"
_QUERY = r"(://[^\s?]*)\?[^\s'\"\\]*"
# Not after `git+`: there the path names a repository, and a token goes before the host.
_WEB_PATH = r"((?<![+\w])https?://[^/\s'\"\\]+)(/[^\s'\"\\]*)"
# Indexes put a token after one of these words, or make it a part that reads like no word.
_BEFORE_A_TOKEN = ("t", "token", "priv")
_RANDOM = (
    r"[\w-]*?(?:(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{12}|(?:[a-z]+[A-Z]+){5})[\w-]*"
)
# Public hosts keep wheels under a commit or a digest.
_DIGEST = r"[0-9a-f]{40}|[0-9a-f]{60}|[0-9a-f]{64}"
_TOKEN_LENGTHS = range(14, 257)
HIDDEN = "****"
# C0 and C1 controls, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def without_credentials(text: str) -> str:
    """Drop the user, password and query from every URL in the text, and mask tokens in paths."""
    if "://" not in text:
        return text
    return re.sub(_WEB_PATH, _without_tokens, re.sub(_QUERY, r"\1", re.sub(_CREDENTIALS, "", text)))


def _without_tokens(url: re.Match[str]) -> str:
    parts = url[2].split("/")

    def is_token(part: str, previous: str) -> bool:
        is_random = len(part) in _TOKEN_LENGTHS and re.fullmatch(_RANDOM, part)
        return bool(part) and (
            previous in _BEFORE_A_TOKEN or bool(is_random and not re.fullmatch(_DIGEST, part))
        )

    masked = (
        HIDDEN if is_token(*pair) else pair[0] for pair in zip(parts, ["", *parts], strict=False)
    )
    return url[1] + "/".join(masked)


def printable(text: str) -> str:
    """One line that cannot move the cursor or pose as another line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def is_printable(text: str) -> bool:
    return not _UNPRINTABLE.search(text)


def listed(items: Iterable[object], conjunction: str = "and") -> str:
    """`a`, `a and b`, `a, b and c`."""
    *first, last = [str(item) for item in items] or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(items: Sequence[object], shown: int = 3) -> str:
    """`a, b, c and 4 more`."""
    more = len(items) - shown
    return listed([*items[:shown], f"{more} more"] if more > 1 else items)


def encoding_of(start: bytes) -> str:
    """Return the encoding of text as editors and shells save it: UTF-8 or UTF-16, marked or not."""
    return json.detect_encoding(start)


def read_text(path: Path, limit_mb: int) -> str:
    """A user's file, or an InputError that says why not."""
    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit_mb * 2**20:
        raise InputError(f"{path} is larger than the limit of {limit_mb} MB")
    return data.decode(encoding_of(data), "replace")
