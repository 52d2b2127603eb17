"""The CUDA libraries that a build brings with it."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.rows import BroughtLibrariesRow, BroughtVersionRow, WheelRow
from envmatch.model.build import Origin, Provided
from envmatch.model.versions import admits, parse_version

_NAME_EXTRAS_PIN = re.compile(r"([a-z0-9-]+)(?:\[([^]]*)\])?(?:==([^,;\s*]+)$)?")


def brought_by(requires: Iterable[str], origin: Origin, matrix: Matrix) -> dict[str, Provided]:
    """Return the libraries that some requirements bring, with the versions that they pin."""
    found: dict[str, Provided] = {}
    # This runs for every listed build, for which parsing each requirement would be too slow.
    for match in filter(None, map(_NAME_EXTRAS_PIN.match, requires)):
        if match[1] == matrix.library_wheels.bundle:
            found |= {name: Provided(name) for name in re.findall(r"[\w-]+", match[2] or "")}
        elif component := matrix.component(match[1]):
            version = parse_version(match[3] or "")
            floating = "" if version else match.string
            found[component] = Provided(component, version, origin, requirement=floating)
    return found


def completed(
    found: dict[str, Provided], wheel: WheelRow, release: Version, matrix: Matrix
) -> tuple[Provided, ...]:
    """Add what the family's file says of builds whose requirements were not read."""
    libraries, versions = _brought(wheel.package, wheel.variant or "", matrix)
    for row in libraries:
        if (
            not found
            and fnmatchcase(wheel.platform, row.platform)
            and admits(row.releases, release)
        ):
            found = {component: Provided(component) for component in row.components}
    for listed in (row for row in versions if admits(row.releases, release)):
        known = found.get(listed.component)
        if known is None or known.version is None:
            provided = Provided(listed.component, listed.version, listed.cited, known is not None)
            found[listed.component] = provided
    return tuple(found.values())


@cached_per_matrix(maxsize=256)
def _brought(
    package: str, variant: str, matrix: Matrix
) -> tuple[list[BroughtLibrariesRow], list[BroughtVersionRow]]:
    def fits(row: BroughtLibrariesRow | BroughtVersionRow) -> bool:
        return row.package == package and fnmatchcase(variant, row.variant)

    libraries, versions = matrix.rows(BroughtLibrariesRow), matrix.rows(BroughtVersionRow)
    return list(filter(fits, libraries)), list(filter(fits, versions))
