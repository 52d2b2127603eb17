"""The builds that the compatibility data lists."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import reduce
from operator import and_

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.provided import brought_by, completed
from envmatch.matrix.rows import (
    AmdCodeRow,
    BaseRow,
    BuildRow,
    CompanionRow,
    DocumentedGpusRow,
    KernelsRow,
    NeededLibrariesRow,
    OwnIndexRow,
    RequirementsRow,
    WheelRow,
)
from envmatch.matrix.tables import series_of
from envmatch.model.accelerator import Accelerator, accelerator_of
from envmatch.model.build import Base, Build, CompiledAtRunTime, Native, Needs, Origin, Wheel
from envmatch.model.family import Family
from envmatch.model.requirements import name_in, parse_all
from envmatch.model.snapshot import Kernels
from envmatch.model.versions import admits, public, release_of

CPU = "cpu"


@cached_per_matrix(maxsize=1024)
def published_builds(package: str, platform: str, matrix: Matrix) -> tuple[Build, ...]:
    """Return every listed build of a distribution for a platform, withdrawn ones too."""
    releases = releases_on(package, platform, matrix)
    return tuple(b for r in releases for b in release_builds(package, r, platform, matrix))


@cached_per_matrix(maxsize=1024)
def releases_on(
    package: str, platform: str, matrix: Matrix, series: str = ""
) -> dict[Version, list[WheelRow]]:
    found: dict[Version, list[WheelRow]] = {}
    for row in matrix.of_package(WheelRow, package, platform, series):
        found.setdefault(release_of(row.version), []).append(row)
    return found


@cached_per_matrix(maxsize=16384)
def release_builds(
    package: str, release: Version, platform: str, matrix: Matrix, alone: bool = False
) -> tuple[Build, ...]:
    """Return the builds of one release. One wheel may be several, by its extras or libraries.

    `alone` is quicker where no other release will be asked for.
    """
    releases = releases_on(package, platform, matrix, series_of(release) if alone else "")
    family = matrix.family_of(package) or Family(name=package)
    builds = [
        _build(row, variant, platform, family, matrix)
        for row in releases.get(release, ())
        for variant in _variants(row, family, matrix)
    ]
    if builds and builds[0].on_pypi:
        builds += _on_own_index(builds[0], platform, matrix)
    return tuple(builds)


def family_builds(
    family: Family, platform: str, matrix: Matrix, within: SpecifierSet | None = None
) -> list[Build]:
    """Return the builds of a family that can still be downloaded, of all releases or of some."""
    return [
        build
        for name, release in family_releases(family, platform, matrix, within)
        for build in downloadable(name, release, platform, matrix)
    ]


def family_releases(
    family: Family, platform: str, matrix: Matrix, within: SpecifierSet | None = None
) -> list[tuple[str, Version]]:
    """Return each listed release of a family, with the name of its distribution."""
    releases = public(within) if within else None
    return [
        (name, release)
        for name in matrix.distributions(family)
        for release in releases_on(name, platform, matrix)
        if not releases or admits(releases, release)
    ]


def downloadable(package: str, release: Version, platform: str, matrix: Matrix) -> list[Build]:
    """Return the builds of one release that can still be downloaded."""
    builds = release_builds(package, release, platform, matrix)
    return [build for build in builds if build.wheel and not build.wheel.yanked]


def _variants(row: WheelRow, family: Family, matrix: Matrix) -> list[str | None]:
    if not family.variant_extras and not family.variant_libraries:
        return [row.variant]
    release, listed = release_of(row.version), list[BuildRow]()
    if family.variant_extras:
        listed += matrix.of_package(RequirementsRow, row.package, row.platform)
    else:
        listed += matrix.of_package(KernelsRow, row.package, row.platform)
    return [each.variant for each in listed if each.release == release] or [CPU]


def _build(
    row: WheelRow, variant: str | None, platform: str, family: Family, matrix: Matrix
) -> Build:
    release, accelerator = release_of(row.version), accelerator_of(variant)
    of_wheel = row.variant if family.variant_libraries else variant
    listed = matrix.find(RequirementsRow, row.package, release, of_wheel, platform)
    requires, origin = (listed.requires, listed.cited) if listed else ((), row.cited)
    base = base_of(family, row.package, release, requires, origin, True, matrix)
    provides = brought_by(requires, origin, matrix)
    return Build(
        family=family,
        name=row.package,
        version=row.version,
        release=release,
        accelerator=accelerator,
        origin=row.cited,
        kernels=documented_kernels(family, row.package, release, matrix)
        or _listed_kernels(row, variant, family, base, matrix),
        extras=listed.extras if listed else (),
        requires=requires,
        provides=completed(provides, row, release, matrix)
        if family.provides_libraries
        else tuple(provides.values()),
        needs=needs_of(family, row.package, release, accelerator, matrix),
        base=base,
        wheel=Wheel(
            index=row.index,
            platform_tag=row.platform_tag,
            pythons=row.pythons,
            requires_python=row.requires_python,
            yanked=row.yanked,
        ),
    )


def _on_own_index(on_pypi: Build, platform: str, matrix: Matrix) -> Iterator[Build]:
    """Yield the variants on the project's own index, which are taken to be like PyPI's build."""
    family, release = on_pypi.family, on_pypi.release
    assert on_pypi.wheel is not None
    for row in matrix.stated(OwnIndexRow, family, release):
        if platform not in row.platforms:
            continue
        accelerator, kernels = accelerator_of(row.variant), on_pypi.kernels
        like = Origin("matrix, as PyPI's build", "inferred")
        if row.sass:
            kernels = Native(Kernels(sass=row.sass, ptx=row.ptx), row.cited)
        elif isinstance(kernels, Native):
            kernels = Native(replace(kernels.targets, ptx_isa=None), like)
        tag = "any" if on_pypi.is_source else on_pypi.wheel.platform_tag
        yield replace(
            on_pypi,
            version=str(release) if row.untagged else f"{release}+{row.variant}",
            accelerator=accelerator,
            origin=row.cited,
            kernels=kernels,
            requires=tuple(r for r in on_pypi.requires if matrix.family_of(name_in(r))),
            provides=(),
            needs=needs_of(family, on_pypi.name, release, accelerator, matrix),
            wheel=replace(on_pypi.wheel, index=row.url.format(release=release), platform_tag=tag),
        )


def releases_required(requires: Iterable[str], package: str) -> SpecifierSet | None:
    """Return what some requirements ask of a package's release. Its variant is judged apart."""
    asked = parse_all(text for text in requires if name_in(text) == package)
    limits = [public(each.specifier) for each in asked if each.specifier]
    return reduce(and_, limits) if limits else None


def base_of(
    family: Family,
    package: str,
    release: Version,
    requires: tuple[str, ...],
    declared: Origin,
    published: bool,
    matrix: Matrix,
) -> Base | None:
    """Return which builds of the family that it extends a release is for."""
    if family.extends is None:
        return None
    row = matrix.find(CompanionRow, package, release)
    match = row.cuda_match if row else family.cuda_match
    if row and published:
        return Base(family.extends, row.base, match, row.cited)
    for stated in matrix.stated(BaseRow, family, release):
        match = stated.cuda_match or match
        if stated.base and not stated.doubt:
            return Base(family.extends, stated.base, match, stated.cited)
    return Base(family.extends, releases_required(requires, family.extends), match, declared)


def needs_of(
    family: Family, package: str, release: Version, built_for: Accelerator | None, matrix: Matrix
) -> Needs | None:
    """Return the CUDA libraries that a release opens, where its family lists them."""
    rows = matrix.stated(NeededLibrariesRow, family, release)
    runtime = matrix.runtime(package, release) if rows and family.runs_on_toolkit else None
    cuda = built_for.version if built_for and built_for.kind == "cuda" else None
    toolkits = runtime.cuda if runtime else (cuda,) if cuda else ()
    if not rows or not toolkits:
        return None
    return Needs(
        toolkits=toolkits,
        later_minors=re.fullmatch(family.takes_later_minors, package) is not None
        if runtime
        else toolkits[0].major >= matrix.library_wheels.oldest_major,
        essential=rows[0].essential,
        optional=rows[0].optional,
        from_wheels=rows[0].from_wheels,
        versions=rows[0].versions,
        wheels_serve=rows[0].wheels_serve,
        imports_provider=rows[0].imports_provider,
        windows_search=rows[0].windows_search,
        origin=(runtime or rows[0]).cited,
    )


def documented_kernels(
    family: Family, package: str, release: Version, matrix: Matrix
) -> Native | CompiledAtRunTime | None:
    """Return the GPUs of a release that has no compiled GPU code to read."""
    if family.runs_on_toolkit and (runtime := matrix.runtime(package, release)):
        return CompiledAtRunTime(runtime.min_cc, runtime.cited)
    for row in matrix.stated(DocumentedGpusRow, family, release):
        if row.oldest_cc:
            return CompiledAtRunTime(row.oldest_cc, row.cited)
        return Native(Kernels(sass=row.sass), row.cited)
    return None


def _listed_kernels(
    wheel: WheelRow, variant: str | None, family: Family, base: Base | None, matrix: Matrix
) -> Native | None:
    release = release_of(wheel.version)
    for stated in matrix.stated(AmdCodeRow, family, release) if "rocm" in (variant or "") else ():
        if fnmatchcase(variant or "", stated.variant):
            return Native(Kernels(sass=(), gfx=stated.gfx), stated.cited)
    if row := matrix.find(KernelsRow, wheel.package, release, variant, wheel.platform):
        return Native(Kernels(sass=row.sass, ptx=row.ptx, ptx_isa=row.ptx_isa), row.cited)
    if family.follows and base and base.releases:
        for row in matrix.of_package(KernelsRow, base.family, wheel.platform):
            if row.variant == variant and admits(base.releases, row.release):
                source = f"matrix, as {base.family} {row.release}+{variant}"
                return Native(Kernels(sass=row.sass, ptx=row.ptx), Origin(source, "inferred"))
    return None
