"""PEP 508 requirements, as far as plans need them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import starmap

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

EXAMPLE = "torch==2.9.1"
_AFTER_NAME = re.compile(r"[^\w.-]")


@lru_cache(maxsize=4096)
def parse_requirement(text: str) -> Requirement | None:
    """With its name in canonical form. The result is shared: do not change it."""
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None
    requirement.name = canonicalize_name(requirement.name)
    # The parser lets a name end in an underscore, which no index does.
    return None if requirement.name.endswith("-") else requirement


def parse_all(texts: Iterable[str]) -> list[Requirement]:
    return [requirement for text in texts if (requirement := parse_requirement(text))]


@lru_cache(maxsize=4096)
def name_in(text: str) -> str:
    """Return a requirement's name, far faster than by parsing it."""
    return canonicalize_name(_AFTER_NAME.split(text, 1)[0])


def clash(some: Iterable[str], others: Iterable[str]) -> tuple[Requirement, Requirement] | None:
    """Two requirements on one package that no version meets together."""
    theirs = [(name_in(text), text) for text in others]
    pairs = ((one, other) for one in some for name, other in theirs if name == name_in(one))
    return next(filter(None, starmap(_clashing, pairs)), None)


@lru_cache(maxsize=4096)
def _clashing(*texts: str) -> tuple[Requirement, Requirement] | None:
    one, other = map(parse_requirement, texts)
    impossible = one and other and (one.specifier & other.specifier).is_unsatisfiable()
    return (one, other) if one and other and impossible else None


def without_marker(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    tail = f" @ {requirement.url}" if requirement.url else str(requirement.specifier)
    return f"{requirement.name}{extras}{tail}"


def merged(requirements: Iterable[Requirement]) -> tuple[str, ...]:
    """Return one requirement for each package, as an old pip refuses a second."""
    found: dict[str, Requirement] = {}
    for requirement in requirements:
        known = found.setdefault(requirement.name, Requirement(without_marker(requirement)))
        known.extras = known.extras | requirement.extras
        known.url = known.url or requirement.url
        known.specifier = _with_one_ceiling(known.specifier & requirement.specifier)
    return tuple(map(without_marker, found.values()))


def _with_one_ceiling(limits: SpecifierSet) -> SpecifierSet:
    ceilings = sorted((s for s in limits if s.operator == "<"), key=lambda s: Version(s.version))
    return SpecifierSet([*ceilings[:1], *(s for s in limits if s.operator != "<")])
