"""Playing a sequence of installs against the data, to learn which builds end up installed."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envmatch.ci.as_pip_does import AsPipDoes, Wish
from envmatch.ci.clashes import clashes
from envmatch.ci.indexes import index_named, indexes_for, out_of_reach
from envmatch.ci.readers.jobs import unresolved
from envmatch.ci.tied_wheels import tied_builds
from envmatch.matrix import Matrix
from envmatch.matrix.builds import published_builds
from envmatch.matrix.conda import described
from envmatch.matrix.installed import installed_build
from envmatch.matrix.rows import WithoutGpuRow
from envmatch.model.build import PYPI, Build, Native
from envmatch.model.family import Family
from envmatch.model.findings import Finding, Fix, Location
from envmatch.model.markers import applies
from envmatch.model.plan import TORCH_INDEX_URL
from envmatch.model.requirements import parse_requirement
from envmatch.model.snapshot import LINUX_X86_64, Package, Snapshot
from envmatch.model.versions import (
    admits,
    cuda_of,
    local_tag,
    parse_version,
    pinned,
    release_of,
    variant_in,
    variant_of,
)
from envmatch.projects.installs import UNKNOWN, Install
from envmatch.resolve.absence import known_absent, no_wheel, shown
from envmatch.resolve.chooser import choose
from envmatch.resolve.indexes import EVERY, Indexes, foreign_kind, offered
from envmatch.resolve.nearest import nearest
from envmatch.resolve.request import Demand
from envmatch.rules.alone import OUTSIDE_MATRIX

WRONG_BUILD = "wrong-build"
UNFOLLOWED = "unchecked-requirement"
_WHEEL_FILE = re.compile(r"(?:.*/)?(\w+)-([0-9][^-/]*)-[^/]*\.whl.*")


def _has_wheels(wish: Wish, snapshot: Snapshot, matrix: Matrix) -> bool:
    family, platform = matrix.family_of(wish.name), snapshot.host.platform
    documented = family and any(
        fnmatchcase(platform, row.platform)
        for row in matrix.family_rows(WithoutGpuRow, family.name)
    )
    return bool(documented or matrix.wheels(wish.name, platform))


class Held(Struct, frozen=True):
    wish: Wish
    package: Package | None = None
    """None for a build that cannot be known."""
    build: Build | None = None
    """The listed wheel that it came from."""


def is_judged(name: str, matrix: Matrix) -> bool:
    family = matrix.family_of(name)
    return family is not None and name in matrix.distributions(family)


def matters(name: str, matrix: Matrix) -> bool:
    """Return whether a package is judged, or is one that a build limits, such as NumPy."""
    return is_judged(name, matrix) or name in matrix.limited_packages or matrix.describes(name)


def conditional(finding: Finding, condition: str | None) -> Finding:
    if condition is None or finding.severity != "error":
        return finding
    return replace(finding, severity="warning", summary=f"{finding.summary} ({condition})")


def _with_implied_extras(wish: Wish, named: Collection[str], matrix: Matrix) -> Wish:
    """A frozen list names parts and libraries in place of the extras that brought them."""
    family, extras = matrix.family_of(wish.name), {str(canonicalize_name(e)) for e in wish.extras}
    if family:
        words = {word for name in named if family.has_part(name) for word in name.split("-")}
        extras |= words & {*family.variant_extras}
        extras |= {*family.gpu_extras} if any(map(matrix.component, named)) else set()
    return replace(wish, extras=frozenset(extras))


class Playback:
    """One environment, as a sequence of installs changes it."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.framework = matrix, matrix.default_family.name
        self.held: dict[str, Held] = {}
        self.findings: list[Finding] = []
        self.tied: dict[str, tuple[Build, Location]] = {}
        """The extensions whose names tell which framework they need."""
        self.framework_wish: Wish | None = None
        """The request for the framework by name that settled which build there is."""

    def apply(self, install: Install, snapshot: Snapshot, markers: Snapshot) -> None:
        """`markers` is the machine that environment markers are evaluated for."""
        for name in [*self.held, *self.tied] if install.fresh else install.removes:
            self.held.pop(name, None)
            self.tied.pop(name, None)
        self.tied |= {pair[0].name: pair for pair in tied_builds(install, markers, self.matrix)}
        if install.unfollowed:
            summary = f"{install.unfollowed} cannot be followed, so it was not checked"
            self.findings.append(Finding(UNFOLLOWED, "unknown", summary, location=install.location))
            self.held.clear()
        for package in install.provides:
            package = described(package, install.channel, snapshot.host.platform)
            wish = Wish(
                name=package.name, location=install.location, indexes=Indexes((), ("conda",))
            )
            self.held[package.name] = Held(replace(wish, condition=install.condition), package)
            self.framework_wish = wish if package.name == self.framework else self.framework_wish
        named = self._wishes(install, markers)
        wishes = {name: wish for name, wish in named.items() if is_judged(name, self.matrix)}
        met = {name for name, wish in wishes.items() if self._satisfied(wish, install, snapshot)}
        for wish in [] if install.no_deps else [w for n, w in wishes.items() if n not in met]:
            base = self._family(wish).extends
            if (
                base
                and base not in wishes
                and (needed := self._needed_by(wish, install, snapshot, markers))
            ):
                wishes[base] = needed
                met |= {base} if self._satisfied(needed, install, snapshot) else set()
        chosen = self._chosen(wishes, met, named, install, snapshot)
        for wish in sorted(
            wishes.values(), key=lambda w: self.matrix.families.index(self._family(w))
        ):
            build = chosen.get(wish.name)
            by_name = named.get(wish.name) if wish.name == self.framework else None
            if wish.name in met and (build is None or build.wheel is None):
                self.framework_wish = self.framework_wish or by_name
                if by_name and install.command:
                    self._note_if_ignored(by_name)
            else:
                self.framework_wish = by_name or self.framework_wish
                self._take(wish, install, snapshot, build)
        for wish in named.values():
            if wish.name in self.matrix.limited_packages:
                self._note_version(wish)
        new = [build for build in chosen.values() if build.wheel and build.name in wishes]
        for name, finding in () if install.no_deps else clashes(new, named, snapshot, self.matrix):
            self._report(finding, named.get(name) or wishes[name])
        for build in new:
            needs = self.matrix.from_its_index(build.family, build.release, build.variant)
            for need in out_of_reach(build.name, needs, install, markers, self.matrix):
                summary = f"{build} needs {need} from its own index, which serves only {build.name}"
                fix = Fix(f"add {need} to the dependencies, with the same source as {build.name}")
                finding = Finding("index-missing", "warning", summary, fixes=(fix,))
                self._report(finding, wishes[build.name])

    def _chosen(
        self,
        wishes: dict[str, Wish],
        met: set[str],
        named: Collection[str],
        install: Install,
        snapshot: Snapshot,
    ) -> dict[str, Build]:
        """Return the builds that the installer takes or keeps, as far as they can be known."""
        kept = {name: build for name in self.held if (build := self._build(name, snapshot))}
        demands = [
            Demand(self._family(wish), name)
            for name, wish in wishes.items()
            if (name in kept if name in met else any(wish.installable(snapshot, self.matrix)))
        ]
        bases = {demand.family.extends for demand in demands}
        # pip gives an extension its newest release, even if an installed base must go for that.
        base_first = {n for n in bases if n and (install.uv if n in met else n in named)}
        first = base_first or {demand.name for demand in demands} - bases - met
        preferences = AsPipDoes(
            wishes, {n: kept[n] for n in met & set(kept)}, first, snapshot, self.matrix
        )
        # An installed base that the command does not touch still decides which extension fits.
        fixed = tuple(build for name, build in kept.items() if name in bases and name not in wishes)
        builds = choose(demands, preferences, fixed).builds
        if builds is None:
            # The installer would stop. Settling each in turn lets the checks name the conflict.
            builds = fixed
            for demand in sorted(demands, key=lambda each: each.name not in bases):
                builds = choose([demand], preferences, builds).builds or builds
        return {build.name: build for build in builds}

    def _family(self, wish: Wish) -> Family:
        family = self.matrix.family_of(wish.name)
        assert family is not None
        return family

    def _build(self, name: str, snapshot: Snapshot) -> Build | None:
        """Return what is installed under a name, where its release is known."""
        package = self.held[name].package
        known = package and package.version != "0" and is_judged(name, self.matrix)
        return installed_build(package, snapshot, self.matrix) if package and known else None

    def _wishes(self, install: Install, markers: Snapshot) -> dict[str, Wish]:
        wanted, wishes = install.wanted, dict[str, Wish]()

        def wish_for(name: str, place: Location) -> Wish:
            indexes = indexes_for(name, install, markers, self.matrix)
            new = Wish(name=name, location=place, indexes=indexes, condition=install.condition)
            return wishes.get(name, new)

        for number, entry in enumerate((*wanted.requirements, *wanted.constraints)):
            found = parse_requirement(entry.text)
            if not found or not matters(found.name, self.matrix) or not applies(found, markers):
                continue
            if number < len(wanted.requirements) or found.name in wishes:
                wish = wish_for(found.name, entry.location)
                wishes[found.name] = replace(
                    wish,
                    specifier=wish.specifier & found.specifier,
                    url=found.url or wish.url,
                    extras=wish.extras | found.extras,
                )
        files = [(each.target, each.location) for each in wanted.unnamed]
        for text, place in [*files, *((each.text, each.location) for each in wanted.unread)]:
            name = canonicalize_name(re.split(r"[^\w.-]|-[0-9\u2026]", text.rpartition("/")[2])[0])
            if is_judged(name, self.matrix) and (UNKNOWN in text or ".whl" in text):
                wishes[name] = replace(wish_for(name, place), url=text)
        for wish in list(wishes.values()):
            wishes[wish.name] = _with_implied_extras(wish, wishes, self.matrix)
        return wishes

    def _satisfied(self, wish: Wish, install: Install, snapshot: Snapshot) -> bool:
        """An installer leaves alone what meets the requirement, whichever index it came from."""
        held = self.held.get(wish.name)
        if held is None or install.reinstall or wish.url:
            return False
        if install.upgrade:
            # The installed build competes, and tags sort as text: +cu126 beats +cu118.
            best = next(wish.installable(snapshot, self.matrix), None)
            if not (best and held.package) or Version(best.version) > Version(held.package.version):
                return False
        if held.wish.condition and wish.condition and wish.variant not in (None, held.wish.variant):
            # Most likely the other branch of the same `if`.
            return False
        if held.package is None or held.package.version == "0":
            return not pinned(wish.specifier) or wish.specifier == held.wish.specifier
        tagged = f"{release_of(held.package.version)}+{held.package.variant}"
        return admits(wish.specifier, held.package.version) or (
            # An image's build may or may not carry its tag.
            not held.wish.indexes.known and admits(wish.specifier, tagged)
        )

    def _note_if_ignored(self, wish: Wish) -> None:
        held = self.held[wish.name]
        have = held.package and held.package.variant
        asked = PYPI not in wish.indexes.known
        asked = asked and not wish.indexes.for_jetsons
        if held.package and have and asked and wish.variant not in (None, have):
            release = release_of(held.package.version)
            summary = f"this changes nothing: {wish.name} {release} ({have}) is installed already"
            fixes = (Fix(f"name the variant, as in {wish.name}=={release}+{wish.variant}"),)
            self._report(Finding(WRONG_BUILD, "warning", summary, fixes=fixes), wish)

    def _note_version(self, wish: Wish) -> None:
        exact = (parse_version(part.version) for part in wish.specifier if part.operator == "==")
        if version := next(filter(None, exact), None):
            self.held[wish.name] = Held(wish, Package(name=wish.name, version=str(version)))
        elif wish.specifier:
            self.held.pop(wish.name, None)

    def _needed_by(
        self, wish: Wish, install: Install, snapshot: Snapshot, markers: Snapshot
    ) -> Wish | None:
        """Return the wish for the base that an extension brings with it."""
        best = next(wish.installable(snapshot, self.matrix), None)
        if not best or not best.base or not best.base.releases or wish.url:
            return None
        name, specifier = best.base.family, best.base.releases
        for limit in (parse_requirement(entry.text) for entry in install.wanted.constraints):
            if limit and limit.name == name and applies(limit, markers):
                specifier = limit.specifier
        indexes = indexes_for(name, install, markers, self.matrix)
        return replace(wish, name=name, specifier=specifier, indexes=indexes)

    def _take(self, wish: Wish, install: Install, snapshot: Snapshot, build: Build | None) -> None:
        before = self.held.get(wish.name)
        if before and before.package is None and not before.wish.indexes.known:
            wish = replace(wish, condition=wish.condition or "unless it is installed already")
        self.held[wish.name] = Held(wish)
        tag = local_tag(wish.specifier)
        if wish.url or wish.unresolved:
            self._take_file(wish)
            return
        varied = self._family(wish).variant_index
        if varied and (where := self._unlisted_index(wish, build)):
            self._outside(wish, where)
            return
        if tag and varied and not install.command and wish.indexes == Indexes():
            summary = f"{shown(wish.name, wish.specifier)} is not on PyPI, and no index is named"
            fix = Fix(f"add the index {TORCH_INDEX_URL}/{tag}, here or where it is installed")
            self._report(Finding("index-missing", "warning", summary, fixes=(fix,)), wish)
            wish = replace(wish, indexes=Indexes((tag, PYPI)))
        if others := wish.indexes.others:
            wish = replace(wish, condition=wish.condition or f"unless {others[0]} has a build")
        family = self._family(wish)
        if build is None and (best := next(wish.installable(snapshot, self.matrix), None)):
            # An open range of a follower would be searched down to releases that the data lacks.
            build = best if pinned(wish.specifier) or not family.follows else None
            if build is None:
                return
        if build:
            self._hold(build, wish, snapshot)
        elif not family.is_always_chosen and wish.indexes.variants:
            # The data lists only some families on a variant's index, which holds others too.
            self._outside(wish, f"the {wish.indexes.variants[0]} index")
        elif not family.is_always_chosen and (tag or not _has_wheels(wish, snapshot, self.matrix)):
            # Its project's own page may have that tag, and pip may build it for this platform.
            self._outside(wish, "a page of wheels or its source")
        elif wish.indexes.known:
            finding = no_wheel(wish.name, wish.specifier, wish.indexes, snapshot, self.matrix)
            if family.variant_index and not family.follows and finding.severity == "error":
                fixes = nearest(family, wish.specifier, wish.variant, snapshot, self.matrix)
                finding = replace(finding, fixes=fixes)
            base = self.held.get(family.extends or "")
            # A follower that fails along with its base adds nothing.
            if not family.follows or base is None or base.package:
                self._report(finding, wish)
        else:
            self._outside(wish, others[0])

    def _unlisted_index(self, wish: Wish, build: Build | None) -> str | None:
        """Return the index that a variant comes from, if the data does not describe it."""
        tag, others = local_tag(wish.specifier), wish.indexes.others
        for variant in [tag] if tag else filter(foreign_kind, wish.indexes.variants):
            if variant != "cpu" and not cuda_of(variant):
                builds = published_builds(wish.name, LINUX_X86_64, self.matrix)
                if all(each.variant != variant for each in builds):
                    return f"the {variant} index"
        # AMD and Intel publish their own builds, under PyPI's versions and PyTorch's tags.
        of_a_maker = others and wish.foreign_kind and (build is None or build.on_pypi)
        return wish.indexes.outside or (others[0] if of_a_maker else None)

    def _take_file(self, wish: Wish) -> None:
        url = unquote(wish.url or "")
        if UNKNOWN in url or not url:
            if not self._family(wish).follows:
                self._report(unresolved(f"which {wish.name} this installs", wish.location), wish)
            return
        file, index = _WHEEL_FILE.fullmatch(url), index_named(url.rpartition("/")[0])
        listed = index not in (None, PYPI, EVERY) and not Indexes((index or "",)).for_jetsons
        if file and listed and (version := parse_version(file[2])):
            variant = variant_in(file[2]) or index
            package = Package(name=wish.name, version=str(version), variant=variant)
            self.held[wish.name] = Held(wish, package)
        else:
            self._outside(wish, "a file or repository")

    def _outside(self, wish: Wish, where: str) -> None:
        if not self._family(wish).follows:
            summary = f"{wish.name} comes from {where}, which is outside the compatibility data"
            self._report(Finding(OUTSIDE_MATRIX, "unknown", summary), wish)

    def _hold(self, build: Build, wish: Wish, snapshot: Snapshot) -> None:
        assert build.wheel is not None
        # Where the wheel is the same for every variant, only an extra tells which is used.
        told = not build.family.variant_libraries and (
            build.is_cpu or not build.family.variant_extras or build.family.variant_for(wish.extras)
        )
        package = Package(
            name=build.name, version=build.version, variant=build.variant if told else None
        )
        if build.jetpack and build.cuda and isinstance(build.kernels, Native):
            # It has the version of PyPI's build, and only its kernels tell it apart.
            kernels = replace(build.kernels.targets, path="compatibility data")
            package = replace(package, variant=variant_of(build.cuda), kernels=kernels)
        if EVERY in wish.indexes.known and not wish.variant and "+" in build.version:
            # That page also holds ROCm builds, whose tags sort highest.
            return
        named, elsewhere = wish.variant, build.wheel.index == PYPI
        if (
            build.family.variant_index
            and not build.family.follows
            and named not in (None, build.variant)
            and elsewhere
        ):
            wish = self._note_fallback(build, str(named), wish, snapshot)
        self.held[wish.name] = Held(wish, package, build)

    def _note_fallback(self, build: Build, named: str, wish: Wish, snapshot: Snapshot) -> Wish:
        """pip pools its indexes, so PyPI's build wins wherever the named index has none as high."""
        platform, index = snapshot.host.platform, Indexes((named,))
        for_some_platforms = foreign_kind(named) or index.for_jetsons
        if platform.startswith("macos") or (
            for_some_platforms
            and not offered(build.name, SpecifierSet(), index, platform, self.matrix)
        ):
            return wish
        if index.for_jetsons:
            summary = f"pip prefers PyPI's {build} to a wheel of the {named} index"
            fix = Fix(f"install {build.name} by itself, with that index as --index-url")
            self._report(Finding(WRONG_BUILD, "warning", summary, fixes=(fix,)), wish)
            return wish
        if known_absent(build.name, build.release, named, self.matrix) or pinned(wish.specifier):
            release = SpecifierSet(f"=={build.release}")
            why = no_wheel(build.name, release, index, snapshot, self.matrix)
        else:
            summary = f"the compatibility data has no {named} build of {build.name} {build.release}"
            why = Finding(WRONG_BUILD, "unknown", summary)
        if why.severity == "error":
            fixes = nearest(
                build.family, SpecifierSet(f"=={build.release}"), named, snapshot, self.matrix
            )
            summary = f"{why.summary}, so the installer takes PyPI's {build}"
            warning = replace(why, code=WRONG_BUILD, severity="warning", summary=summary)
            self._report(replace(warning, fixes=fixes), wish)
            return wish
        pin = Fix(f"pin {build.name} to a release with its tag, +{named}")
        summary = f"{why.summary}; without one, pip takes PyPI's {build}"
        self._report(Finding(WRONG_BUILD, "unknown", summary, fixes=(pin,)), wish)
        return replace(wish, condition=wish.condition or "if pip takes that build")

    def _report(self, finding: Finding, wish: Wish) -> None:
        finding = conditional(finding, wish.condition)
        self.findings.append(replace(finding, location=wish.location, subject=wish.name))
