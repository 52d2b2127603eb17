"""Can the library wheels of several builds, and those that the user pins, lie side by side?"""

from collections.abc import Iterable, Iterator
from itertools import islice

from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.rows import RequirementsRow, SonamesRow
from envmatch.model.build import Build, about
from envmatch.model.findings import Finding
from envmatch.model.requirements import name_in, parse_all
from envmatch.model.versions import release_of
from envmatch.rules.neighbours import Party
from envmatch.support.text import listed

CONFLICT = "conflicting-packages"


def files_collide(build: Build, party: Party, matrix: Matrix) -> Finding | None:
    """Return a finding where a build and another party bring distributions with the same files."""
    who, theirs = party
    own = owners_of(build, matrix)
    for folder, name in _owners(tuple(theirs) if own else (), matrix).items():
        if (ours := own.get(folder)) not in (None, name):
            summary = f"{build} brings {ours}, and {who} {name}, which overwrites the same files"
            return about(build, Finding(CONFLICT, "error", summary, basis="measured"))
    return None


def owners_of(build: Build, matrix: Matrix) -> dict[str, str]:
    """Return, by shared folder, the library wheels that a build installs into one."""
    return _owners(wheels_of(build, matrix), matrix)


@cached_per_matrix(maxsize=4096)
def _owners(requires: tuple[str, ...], matrix: Matrix) -> dict[str, str]:
    names = [name for name in map(name_in, requires) if matrix.is_library_wheel(name)]
    for bundle in parse_all(t for t in requires if name_in(t) == matrix.library_wheels.bundle):
        majors = (release_of(part.version.removesuffix(".*")).major for part in bundle.specifier)
        for major in islice(majors, 1):
            names += filter(None, (matrix.library_wheel(extra, major) for extra in bundle.extras))
    return {folder: name for name in names if (folder := matrix.shared_folder(name))}


def wheels_of(build: Build, matrix: Matrix) -> tuple[str, ...]:
    """Return a build's requirements or, where those were not read, the names that they may hold."""
    if requirements_unread(build) and build.cuda:
        return tuple(sorted(matrix.required_by(build.name, build.cuda.major)))
    return build.requires


def requirements_unread(build: Build) -> bool:
    """Return whether a build takes libraries from wheels whose versions the data lacks."""
    for_linux = build.wheel is not None and "linux" in build.wheel.platform_tag
    return for_linux and bool(build.provides) and not build.requires and not build.on_pypi


def may_disagree(build: Build, other: Build, matrix: Matrix) -> Iterator[Finding]:
    """Yield a doubt where two builds limit the same wheels, and one's limits were not read."""
    limited = {name_in(text) for text in other.requires if text != name_in(text)}
    if requirements_unread(build) and limited & {*owners_of(build, matrix).values()}:
        summary = (
            f"it is not known which versions of {matrix.library_family} {build} requires, so the "
            f"installer may find that they do not suit {other}"
        )
        yield Finding(CONFLICT, "unknown", summary, basis="inferred", subject=build.name)


def pinned_for_another(build: Build, pins: Iterable[str], matrix: Matrix) -> Finding | None:
    """Return a finding where a library wheel is pinned as a build for another CUDA requires it."""
    for pin in pins if requirements_unread(build) else ():
        variants = _variants_requiring(build.name, matrix).get(pin, set())
        # These are released apart from the toolkit, so builds for several CUDA versions share them.
        in_toolkit = hasattr(SonamesRow, matrix.component(name_in(pin)) or "-")
        if in_toolkit and variants and build.variant not in variants:
            summary = (
                f"{build} brings the libraries of CUDA {build.cuda}, and you ask for {pin}, "
                f"which belongs to {listed(sorted(variants), 'or')}"
            )
            return about(build, Finding(CONFLICT, "error", summary, basis="inferred"))
    return None


@cached_per_matrix(maxsize=16)
def _variants_requiring(package: str, matrix: Matrix) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for row in matrix.of_package(RequirementsRow, package, None):
        for text in row.requires:
            found.setdefault(text, set()).update(filter(None, [row.variant]))
    return found
