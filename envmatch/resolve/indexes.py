"""A set of package indexes, and the wheels that it offers."""

import re

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.builds import published_builds
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.jetson import jetpacks, jetson_builds
from envmatch.model.accelerator import accelerator_of
from envmatch.model.build import PYPI, Build
from envmatch.model.snapshot import LINUX_AARCH64, Host, Snapshot
from envmatch.model.versions import admits, parse_version, pinned
from envmatch.support.text import listed

EVERY = "every variant"
_FOR_JETSONS = re.compile(r"(?:.*/)?((?:jp[0-9]+|sbsa)/cu[0-9]{2,3})(?:/\+simple)?/?")


class Indexes(Struct, frozen=True):
    known: tuple[str, ...] = (PYPI,)
    """As the data names them, `EVERY`, or what `jetson_index` returns."""
    others: tuple[str, ...] = ()
    """The addresses of those that the matrix does not describe."""

    @property
    def variants(self) -> list[str]:
        return [name for name in self.known if name not in (PYPI, EVERY)]

    @property
    def outside(self) -> str | None:
        """One of PyTorch's own that the data leaves out, such as that of the nightlies."""
        pattern = r"/whl/(nightly|test|lts|rocm|xpu)"
        return next((url for url in self.others if re.search(pattern, url)), None)

    @property
    def for_jetsons(self) -> str | None:
        return next(filter(jetson_index, self.known), None)

    def __str__(self) -> str:
        names = {PYPI: "PyPI", EVERY: "PyTorch's index"}
        return listed((names.get(name, f"the {name} index") for name in self.known), "or")


def jetson_index(url: str) -> str | None:
    """Return `jp6/cu126` for the address of that index, or of a mirror of it."""
    match = _FOR_JETSONS.fullmatch(url)
    return match[1] if match else None


def foreign_kind(variant: str | None) -> str | None:
    """Return `rocm` or `xpu` for a variant that is for another maker's GPUs."""
    accelerator = accelerator_of(variant)
    return accelerator.kind if accelerator and accelerator.kind in ("rocm", "xpu") else None


def _on_jetson_indexes(name: str, indexes: Indexes, matrix: Matrix) -> list[Build]:
    family, newest = matrix.family_of(name), {row.cuda: row for row in jetpacks()}
    hosts = (Host(platform=LINUX_AARCH64, jetson=True, l4t=row.l4t) for row in newest.values())
    return [
        build
        for host in hosts
        for build in (jetson_builds(family, Snapshot(host=host), matrix) if family else ())
        if build.wheel and jetson_index(build.wheel.index) in indexes.known
    ]


@cached_per_matrix(maxsize=4096)
def offered(
    name: str, specifier: SpecifierSet, indexes: Indexes, platform: str, matrix: Matrix
) -> tuple[Build, ...]:
    """Return the wheels with the highest version first, local tag included, as pip orders them."""
    names = set(indexes.known)
    # The matrix lists macOS wheels only under PyPI; the cpu index repeats them.
    if platform.startswith("macos") and names & {"cpu", EVERY}:
        names.add(PYPI)
    builds = [
        build
        for build in published_builds(name, platform, matrix)
        if build.wheel
        and (build.wheel.index in names or (EVERY in names and not build.on_pypi))
        and not build.on_own_index
        and (pinned(specifier) or not build.wheel.yanked)
        and admits(specifier, parse_version(build.version) or build.version)
    ]
    builds.sort(key=lambda build: not build.on_pypi, reverse=True)
    if indexes.for_jetsons and platform == LINUX_AARCH64:
        # Of two wheels with one version, pip takes PyPI's, whose platform tag is more specific.
        own = _on_jetson_indexes(name, indexes, matrix)
        builds += (build for build in own if admits(specifier, build.release))
    builds.sort(key=lambda build: Version(build.version), reverse=True)
    return tuple(builds)
