"""The difference between what a project says and what a plan needs it to say."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envmatch.ci.indexes import (
    index_named,
    index_urls,
    is_a_page_for,
    is_a_variant_index,
    out_of_reach,
)
from envmatch.fix.mending import PLATFORMS, Change, Mending
from envmatch.fix.solving import Solution, compiles
from envmatch.matrix import Matrix
from envmatch.matrix.rows import IndexDependencyRow
from envmatch.model.build import PYPI
from envmatch.model.markers import applies
from envmatch.model.plan import Plan, PlannedPackage
from envmatch.model.requirements import name_in, parse_all
from envmatch.model.snapshot import Host, Package, Snapshot
from envmatch.model.versions import admits, local_tag, release_of
from envmatch.projects.installs import Setup
from envmatch.projects.python_project import Choice
from envmatch.resolve.files import requirements_on
from envmatch.resolve.indexes import Indexes, offered
from envmatch.resolve.request import Request
from envmatch.support.text import listed

_LINKS = "--find-links="


class Present(Struct, frozen=True):
    """A project as it is."""

    setup: Setup
    """What its file says, without its lock."""
    request: Request
    packages: tuple[Package, ...]
    """What it installs."""
    locked: bool
    beside: tuple[Choice | None, ...]
    """The other choices whose entries the setup also holds."""


def mending_for(
    present: Present, solved: Sequence[tuple[Snapshot, Solution]], matrix: Matrix
) -> Mending:
    """`solved` holds the same releases for each platform."""
    machine, solution = solved[0]
    plan, left = solution.plan, solution.request
    wanted = requirements_on(present.setup, machine.host.platform, of_conda=False)
    texts = (entry.text for entry in (*wanted.requirements, *wanted.constraints))
    entries = [each for each in parse_all(texts) if applies(each, machine)]
    direct = {name_in(entry.text) for entry in wanted.requirements}
    changes = [
        change
        for package in plan.packages
        for change in _change(package, entries, direct, present, solved, matrix)
    ]
    dependencies = tuple(_dependencies(plan, changes, direct, matrix))
    gone = {*map(name_in, present.request.requirements)} - {*map(name_in, left.requirements)}
    libraries = (name for name in gone if _is_a_library(name, matrix))
    words = (word for step in plan.steps for word in step.arguments)
    pages = [word.removeprefix(_LINKS) for word in dict.fromkeys(words) if word.startswith(_LINKS)]
    base = matrix.default_family.name
    old_pages = [
        link
        for link in wanted.find_links
        if is_a_page_for(base, link) and _LINKS + link not in left.options
        if any(change.name == base for change in changes)
    ]
    # Libraries that must be put on the loader's path are no matter for a project's file.
    needed = [p for p in plan.pins if not (plan.environment and matrix.component(name_in(p)))]
    return Mending(
        plan=replace(plan, notes=(*plan.notes, *_left_to_the_user(plan))),
        machines=tuple(machine for machine, _ in solved),
        beside=present.beside,
        changes=tuple(changes),
        dependencies=dependencies,
        removed=frozenset((*libraries, *(each.name for each in dependencies))),
        added=tuple(
            pin
            for pin in needed
            if name_in(pin) in matrix.pinned_packages or matrix.describes(name_in(pin))
            if name_in(pin) not in direct
        ),
        old_pages=tuple(old_pages),
        new_pages=tuple(page for page in pages if old_pages and page not in wanted.find_links),
    )


def _dependencies(
    plan: Plan, changes: Sequence[Change], direct: set[str], matrix: Matrix
) -> Iterator[Change]:
    """The old entries go, since each build requires one exact release of these."""
    for change in changes:
        package = plan.package(change.name)
        if package is None:
            continue
        indexes = {p: url for p, url in change.indexes.items() if url == package.index_url}
        known = (row.name for row in matrix.family_rows(IndexDependencyRow, package.name))
        for name in dict.fromkeys(known):
            if (is_needed := name in package.from_that_index) or name in direct:
                own = indexes if is_needed else {}
                yield Change(name=name, version="0", pin=False, indexes=own, new_indexes=True)


def _left_to_the_user(plan: Plan) -> Iterator[str]:
    if built := compiles(plan):
        yield f"{listed(built)} must be compiled again; `envmatch resolve` prints the commands."


def _is_a_library(name: str, matrix: Matrix) -> bool:
    family = matrix.family_of(name)
    return bool(family.comes_with) if family else matrix.describes(name)


def _change(
    package: PlannedPackage,
    entries: list[Requirement],
    direct: set[str],
    present: Present,
    solved: Sequence[tuple[Snapshot, Solution]],
    matrix: Matrix,
) -> Iterator[Change]:
    family, release = matrix.family_of(package.name), release_of(package.version)
    own = [entry for entry in entries if matrix.family_of(entry.name) is family]
    if family is None or any(entry.url for entry in own) or (family.comes_with and not own):
        return
    name = own[0].name if own else package.name
    now = next((p for p in present.packages if p.name == name and not p.installer), None)
    limit = SpecifierSet(",".join(str(entry.specifier) for entry in own))
    before, after = _indexes(name, package, present.setup, solved, matrix)
    extras = {extra for entry in own for extra in entry.extras}
    selecting = {*package.extras} & {*family.variant_extras, *family.gpu_extras}
    becomes = None
    if name != package.name or not selecting <= extras:
        words = ",".join(sorted(extras - {*family.variant_extras} | {*package.extras}))
        becomes = f"{package.name}[{words}]" if words else package.name
    platform = solved[0][0].host.platform
    index = index_named(package.index_url) or package.variant or PYPI
    newest = offered(package.name, limit, Indexes((index,)), platform, matrix)[:1]
    moves = now is None or release_of(now.version) != release
    drifts = [build.release for build in newest] != [release] or (present.locked and moves)
    # What follows the framework is held by it, and an unchanged lock holds its release.
    stays = family.follows or (now is not None and not moves and before == after and not becomes)
    pin = bool(local_tag(limit)) or not admits(limit, release) or (drifts and not stays)
    of_conda = any(p.installer for p in present.packages)
    if name not in direct and not (after or of_conda or (now and moves) or becomes):
        return
    lacking = (
        out_of_reach(name, package.from_that_index, install, solved[0][0], matrix)
        for install in present.setup.installs
        if install.only_on in (None, platform)
    )
    new_indexes = before != after or any(lacking)
    if pin or becomes or new_indexes or name not in direct:
        yield Change(
            name=name,
            becomes=becomes,
            version=package.version,
            pin=pin or name not in direct,
            indexes=after,
            new_indexes=new_indexes,
            is_new=name not in direct,
        )


def _indexes(
    name: str,
    package: PlannedPackage,
    setup: Setup,
    solved: Sequence[tuple[Snapshot, Solution]],
    matrix: Matrix,
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the variant's index by platform: as it is now, and as it is to be."""
    planned = {m.host.platform: solution.plan.package(package.name) for m, solution in solved}
    exact = SpecifierSet(f"=={release_of(package.version)}")
    before, after = {}, {}
    for platform in PLATFORMS:
        machine = replace(solved[0][0], host=Host(platform=platform))
        installs = [each for each in setup.installs if each.only_on in (None, platform)]
        urls = index_urls(name, installs[-1], machine, matrix) if installs else []
        old = next((url for url in urls if is_a_variant_index(url)), None)
        new = own.index_url if (own := planned.get(platform)) else None
        if old:
            before[platform] = old
        if old and platform not in planned:
            # Another platform keeps its index if that has the release, and else follows the plan.
            choices = (old, f"{old.rstrip('/').rpartition('/')[0]}/{package.variant}")
            having = (
                url
                for url in choices
                if offered(
                    package.name, exact, Indexes((index_named(url) or "",)), platform, matrix
                )
            )
            new = next(having, None)
        if new:
            after[platform] = new
    return before, after
