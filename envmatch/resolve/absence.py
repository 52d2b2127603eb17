"""Whether having no wheel is a fact, or only a gap in the data."""

from collections import defaultdict

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.builds import published_builds
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.rows import WheelRow
from envmatch.model.accelerator import accelerator_of
from envmatch.model.build import PYPI, Build
from envmatch.model.findings import Evidence, Finding
from envmatch.model.snapshot import MACOS, Snapshot
from envmatch.model.versions import (
    admits,
    by_cuda,
    cuda_of,
    local_tag,
    parse_version,
    pinned,
    public,
    python_order,
    release_of,
)
from envmatch.resolve.indexes import EVERY, Indexes, foreign_kind, offered
from envmatch.resolve.request import Demand
from envmatch.rules.alone import OUTSIDE_MATRIX
from envmatch.rules.wheel import wheel_installs
from envmatch.support.text import listed
from envmatch.wording.remedies import UPDATE


def shown(name: str, specifier: SpecifierSet) -> str:
    text = str(specifier)
    return f"{name} {text.lstrip('=')}" if pinned(specifier) and "," not in text else name + text


@cached_per_matrix(maxsize=64)
def releases(name: str, matrix: Matrix) -> dict[Version, list[WheelRow]]:
    """From the oldest to the newest."""
    found = defaultdict(list)
    family = matrix.family_of(name)
    names = matrix.distributions(family) if family and name == family.name else (name,)
    for wheel in (wheel for each in names for wheel in matrix.wheels(each)):
        found[release_of(wheel.version)].append(wheel)
    return dict(sorted(found.items()))


def variants_are_known(name: str, release: Version, matrix: Matrix) -> bool:
    """Return whether the data has seen that release on PyTorch's index."""
    return any(row.index != PYPI for row in releases(name, matrix).get(release, ()))


def fully_listed(name: str, release: Version, matrix: Matrix) -> bool:
    """Whether a variant that the matrix lacks for this release is known not to exist."""
    rows = [row for row in releases(name, matrix).get(release, ()) if row.index != PYPI]
    return bool(rows) and all(row.basis in ("index-listing", "measured") for row in rows)


@cached_per_matrix(maxsize=256)
def retired(variant: str, matrix: Matrix) -> bool:
    """Whether PyTorch had moved past a CUDA version by the last release that is fully listed."""
    name = matrix.default_family.name
    last = [rows for r, rows in releases(name, matrix).items() if fully_listed(name, r, matrix)][
        -1:
    ]
    current = [cuda for rows in last for row in rows if (cuda := cuda_of(row.variant))]
    return bool(current) and bool(cuda_of(variant)) and by_cuda(variant) < min(current)


def known_absent(name: str, release: Version, variant: str, matrix: Matrix) -> bool:
    if kind := foreign_kind(variant):
        # The listings of old releases were read only for their CUDA and CPU builds.
        rows = releases(name, matrix).get(release, ())
        seen = any(foreign_kind(row.variant) == kind for row in rows)
        return seen and fully_listed(name, release, matrix)
    if fully_listed(name, release, matrix):
        return True
    return retired(variant, matrix) and variants_are_known(name, release, matrix)


def not_published(demand: Demand, snapshot: Snapshot, matrix: Matrix) -> Finding | None:
    """Return why no index has anything that a demand admits, or None where one has."""
    family, specifier, platform = demand.family, demand.specifier, snapshot.host.platform
    names = matrix.distributions(family) if demand.name == family.name else [demand.name]
    here = [b for name in names for b in published_builds(name, platform, matrix)]
    matching = [build.wheel for build in here if admits(specifier, build.version)]
    if any(wheel and not wheel.yanked for wheel in matching):
        return None
    if matching:
        return _error(f"{demand} was withdrawn from its index", demand.name)
    tag = local_tag(specifier)
    named = [release_of(part.version.removesuffix(".*")) for part in specifier]
    unknown_kind = tag and not accelerator_of(tag)
    if (
        unknown_kind
        or any(r.is_prerelease for r in named)
        or not any(releases(n, matrix) for n in names)
    ):
        return Finding(
            OUTSIDE_MATRIX,
            "unknown",
            f"{demand} is outside the compatibility data",
            subject=demand.name,
        )
    everywhere = Indexes((PYPI, EVERY) if family.variant_index else (PYPI,))
    return no_wheel(demand.name, specifier, everywhere, snapshot, matrix)


def no_wheel(
    name: str, specifier: SpecifierSet, indexes: Indexes, snapshot: Snapshot, matrix: Matrix
) -> Finding:
    """Why nothing installs: an error where the matrix can vouch for it, and otherwise unknown."""
    platform, wanted = snapshot.host.platform, shown(name, specifier)
    if index := indexes.for_jetsons:
        # Only some wheels of such an index were ever seen.
        python = f" and Python {snapshot.python.tag}" if snapshot.python else ""
        summary = f"it is not known whether the {index} index has {wanted} for {platform}{python}"
        return replace(_gap(summary, name), fixes=())
    if builds := offered(name, specifier, indexes, platform, matrix):
        return _does_not_install(builds, specifier, indexes, snapshot, matrix)
    known = releases(name, matrix)
    admitted = [release for release in known if admits(public(specifier), release)]
    if not admitted:
        bounds = [parse_version(part.version.removesuffix(".*")) for part in public(specifier)]
        if not known or any(
            bound is None or bound.is_prerelease or not min(known) <= bound <= max(known)
            for bound in bounds
            if bound is None or not specifier.is_unsatisfiable()
        ):
            span = f"; it knows releases {min(known)} to {max(known)}" if known else ""
            return _gap(f"the compatibility data has nothing on {wanted}{span}", name)
        return _error(f"no release matches {wanted}", name)
    tag = local_tag(specifier)
    there = sorted(
        {
            row.variant
            for release in admitted
            for row in known[release]
            if row.platform == platform
            and _are_alike(row.variant, tag or [*indexes.variants, ""][0])
        }
        - {None},
        key=by_cuda,
    )
    variants = [tag] if tag else indexes.variants
    if tag and tag in there and tag not in indexes.known and EVERY not in indexes.known:
        return _error(f"{wanted} is not on {indexes}", name)
    family = matrix.family_of(name)
    if family and not family.variant_index and PYPI not in indexes.known:
        return _error(f"{wanted} is not on {indexes}, and PyPI is not consulted", name)
    wanted, which = shown(name, public(specifier)), listed(variants, "or")
    sure = all(known_absent(name, r, variant, matrix) for r in admitted for variant in variants)
    on_mac = platform.startswith("macos")
    if not sure and not on_mac:
        return _gap(
            f"the compatibility data has no full listing of {wanted}, and no {which} build of it",
            name,
        )
    only = f", only {listed(there)}" if there and variants else ""
    if variants and set(variants) <= {*there}:
        return _error(f"{wanted} has no wheel with the tag +{which} for {platform}", name)
    system = "macOS on Arm" if platform == MACOS else platform
    summary = f"{wanted} has no {f'{which} build' if which else 'wheel'} for {system}{only}"
    inferred = not on_mac and not all(fully_listed(name, r, matrix) for r in admitted)
    if variants and inferred:
        fact = Evidence(f"PyTorch had stopped building {which} before", "matrix, inferred")
        return replace(_error(summary, name), evidence=(fact,), basis="inferred")
    return _error(summary, name)


def _are_alike(variant: str | None, wanted: str) -> bool:
    """Return whether a variant is worth naming beside a wanted one: ROCm is not, beside CUDA."""
    own, other = accelerator_of(variant), accelerator_of(wanted)
    kinds = {each.kind if each and each.kind != "cpu" else "cuda" for each in (own, other)}
    return len(kinds) == 1


def _does_not_install(
    builds: tuple[Build, ...],
    specifier: SpecifierSet,
    indexes: Indexes,
    snapshot: Snapshot,
    matrix: Matrix,
) -> Finding:
    refusals = [next(wheel_installs(build, snapshot, matrix)) for build in builds]
    # Where a wheel suits the Python, the system is what stands in the way.
    finding = next((refusal for refusal in refusals if refusal.code != "no-wheel"), refusals[0])
    best, python = builds[0], snapshot.python
    assert best.wheel is not None
    tags = [tag.rstrip("+") for tag in best.wheel.pythons if tag[0].isdigit()]
    newer = python and all(python_order(tag) < python_order(python.tag) for tag in tags)
    still_growing = not pinned(specifier) and admits(specifier, Version("9999"))
    closed = PYPI not in indexes.known and all(retired(v, matrix) for v in indexes.variants)
    unsure = (still_growing and not closed) or best.origin.basis == "inferred"
    if finding.code == "no-wheel" and newer and unsure:
        return _gap(f"{finding.summary}, as far as the compatibility data knows", best.name)
    if len({build.release for build in builds}) > 1:
        wanted = shown(best.name, specifier)
        return replace(finding, summary=f"no {wanted} on {indexes} installs: {finding.summary}")
    return finding


def _error(summary: str, name: str) -> Finding:
    return Finding("no-wheel", "error", summary, basis="published", packages=(name,), subject=name)


def _gap(summary: str, name: str) -> Finding:
    return Finding("no-wheel", "unknown", summary, fixes=(UPDATE,), basis="published", subject=name)
