"""Which builds of a family could meet a demand on this machine, and in which order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from msgspec.structs import replace
from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.builds import downloadable, family_releases
from envmatch.matrix.installed import installed
from envmatch.matrix.jetson import jetson_builds, on_jetson
from envmatch.model.accelerator import Accelerator
from envmatch.model.build import Build
from envmatch.model.family import Family
from envmatch.model.snapshot import Snapshot
from envmatch.model.versions import admits, local_tag
from envmatch.resolve.from_source import from_repository
from envmatch.resolve.library_wheels import with_libraries, without_library_wheels
from envmatch.resolve.ordering import by_release_and_variant, following
from envmatch.resolve.request import Demand, Demands, Request, on_families
from envmatch.resolve.supply import Supplies
from envmatch.rules.driver import native_cuda
from envmatch.rules.libraries import provider_among
from envmatch.rules.neighbours import made_for

# Most searches end within this many releases. Smaller batches slow the others down.
_BATCH = 6


class Candidates:
    def __init__(
        self, demands: Demands, request: Request, snapshot: Snapshot, matrix: Matrix
    ) -> None:
        self.demands, self.request, self.snapshot, self.matrix = demands, request, snapshot, matrix
        self.supplies = Supplies(snapshot, matrix)
        self.installed = cache(self._usable_installed)
        self._available = cache(self._admitted)
        self._batches = cache(self._batched)
        self._native = native_cuda(snapshot, matrix)
        # The chooser remembers its verdicts by a build's identity.
        self._completed: dict[tuple[int, frozenset[str]], Build] = {}

    def __call__(self, demand: Demand, chosen: Sequence[Build]) -> Iterator[Build]:
        family = demand.family
        if demand.source:
            return iter(
                [
                    self._completed.setdefault(
                        (id(family), frozenset()), from_repository(demand, self.matrix)
                    )
                ]
            )
        ordered = self._ordered(self._narrowed(demand, chosen), chosen)
        if family.runs_on_toolkit or family.variant_index:
            return iter(ordered)
        return (self._complete(build, demand) for build in ordered)

    def _narrowed(self, demand: Demand, chosen: Sequence[Build]) -> Demand:
        """Limit a demand by what the chosen builds require."""
        present = self.installed(demand.family)
        for build in chosen:
            for need in on_families(build.requires, self.matrix):
                # Packages that work together in spite of their metadata are left alone.
                overruled = (
                    is_kept(build) and present and not admits(need.specifier, present.version)
                )
                if self.matrix.family_of(need.name) is demand.family and not overruled:
                    demand = demand.limited_by(need)
            if build.base and build.base.family == demand.family.name and build.base.releases:
                demand = replace(demand, specifier=demand.specifier & build.base.releases)
        return demand

    def _ordered(self, demand: Demand, chosen: Sequence[Build]) -> Iterable[Build]:
        family, snapshot = demand.family, self.snapshot
        installed, base = self.installed(family), of_family(family.extends, chosen)
        # A compiled package was made beside PyPI's builds, which were also measured.
        for_others = not demand.asked and any(
            not is_kept(build) and depends_on(build, family, self.matrix)
            for build in chosen
            if not build.family.follows
            and (build.cuda or build.family in self.matrix.families or self.request.pypi_first)
        )
        if family.follows and base:
            builds = self._available(demand)
            demand = replace(demand, asked=False) if self.is_left_alone(base) else demand
            return following(builds, base, demand, installed, for_others)
        if family.runs_on_toolkit and snapshot.gpus and demand.name not in family.names:
            builds = self._available(demand)
            return self.supplies.candidates(builds, demand, installed, provider_among(chosen))
        keeps = installed and (installed.cuda or not family.serves_without_gpu)
        if (
            installed
            and keeps
            and not snapshot.gpus
            and not snapshot.wants_foreign_builds
            and not self.request.cpu
            and (family.variant_index or installed in self._available(demand))
        ):
            # This may be a login node, where the build for the other nodes must stay.
            return [installed]
        return self._best_first(demand, chosen, pypi_first=for_others and not installed)

    def _best_first(
        self, demand: Demand, chosen: Sequence[Build], pypi_first: bool
    ) -> Iterator[Build]:
        """Yield the builds by release and variant, and those with a drawback after all others."""

        def drawbacks(build: Build) -> tuple[bool, ...]:
            return (
                build.is_cpu and bool(self.snapshot.gpus) and self._wants_gpu_code(build),
                build.on_own_index,
                pypi_first and not build.on_pypi,
            )

        # Where nothing is installed the newest comes first, so the others are seldom made at all.
        batches = (
            [self._available(demand)]
            if self.installed(demand.family)
            else (batch() for batch in self._batches(demand))
        )
        put_off = []
        for batch in batches:
            builds = self._in_order(batch, demand, chosen)
            for build in sorted(builds, key=self.is_left_alone, reverse=True):
                if self.is_left_alone(build) or not any(drawbacks(build)):
                    yield build
                else:
                    put_off.append(build)
        # A stable sort keeps the order among equals.
        yield from sorted(put_off, key=drawbacks)

    def _in_order(
        self, builds: list[Build], demand: Demand, chosen: Sequence[Build]
    ) -> list[Build]:
        """Return those that may stand beside the chosen builds, by release and variant."""
        installed, base = self.installed(demand.family), of_family(demand.family.extends, chosen)
        if not demand.asked and not self.request.any_index:
            builds = [build for build in builds if build.jetpack or not build.on_own_index]
        if base:
            builds = [b for b in builds if made_for(b, base.release) or b is installed]
        others = (b for b in chosen if b.cuda and b.family.gpu_code != "optional")
        return by_release_and_variant(
            self._of_the_right_kind(builds, demand),
            installed.release if installed and not demand.asked else None,
            next((b.cuda.major for b in others if b.cuda), self.demands.cuda_major),
            self._native,
            base.cuda if base else None,
            self.matrix,
        )

    def is_left_alone(self, build: Build) -> bool:
        """Return whether a build stays while it works, since better ones may exist than we know."""
        if not is_kept(build) or self.request.cpu:
            return False
        return build.foreign or on_jetson(self.snapshot, self.matrix)

    @staticmethod
    def _wants_gpu_code(build: Build) -> bool:
        return build.wheel is not None and build.family.gpu_code != "optional"

    def _of_the_right_kind(self, builds: list[Build], demand: Demand) -> list[Build]:
        """Keep the GPU's builds, or the CPU's. What the user named is tried, to give the reason."""
        family = demand.family
        if variant := demand.only_variant:
            return [b for b in builds if b.variant == variant or (is_kept(b) and not b.variant)]
        if local_tag(demand.specifier) or (self.snapshot.gpus and not family.variant_index):
            return builds
        if self.snapshot.gpus or (self.snapshot.wants_foreign_builds and family.is_always_chosen):
            return [build for build in builds if not build.is_cpu]
        return [
            build
            for build in builds
            if build.is_cpu
            or (is_kept(build) and not family.variant_index)
            or (family.works_without_gpu and not build.on_own_index)
        ]

    def _complete(self, build: Build, demand: Demand) -> Build:
        key = id(build), demand.extras
        if key not in self._completed:
            if self.snapshot.gpus:
                self._completed[key] = with_libraries(build, demand, self.snapshot, self.matrix)
            elif build.wheel and build.cuda and build.family.works_without_gpu:
                plain = without_library_wheels(build, self.matrix)
                self._completed[key] = replace(plain, accelerator=Accelerator("cpu"), needs=None)
            else:
                self._completed[key] = build
        return self._completed[key]

    def _usable_installed(self, family: Family) -> Build | None:
        build = installed(family, self.snapshot, self.matrix)
        package = build and self.snapshot.package(build.name)
        # No index is known to have an unpublished build, so a damaged one cannot be made whole.
        return None if build and package and package.gone and not build.published else build

    def _admitted(self, demand: Demand) -> list[Build]:
        """Return the installed build and every wheel for this platform that a demand admits."""
        installed = self.installed(demand.family)
        kept = [installed] if installed and _meets(installed, demand) else []
        return kept + [build for batch in self._batches(demand) for build in batch()]

    def _batched(self, demand: Demand) -> list[Callable[[], list[Build]]]:
        """Return functions that each make the wheels of a few releases, the newest first."""
        family, platform = demand.family, self.snapshot.host.platform
        listed = family_releases(family, platform, self.matrix, demand.specifier)
        for_jetson = (build.release for build in jetson_builds(family, self.snapshot, self.matrix))
        releases = sorted({*(release for _, release in listed), *for_jetson}, reverse=True)
        starts = range(0, len(releases), _BATCH)
        return [cache(partial(self._wheels, demand, releases[at : at + _BATCH])) for at in starts]

    def _wheels(self, demand: Demand, releases: list[Version]) -> list[Build]:
        family, platform = demand.family, self.snapshot.host.platform
        listed = [
            build
            for name in self.matrix.distributions(family)
            for release in releases
            for build in downloadable(name, release, platform, self.matrix)
        ]
        for_jetson = jetson_builds(family, self.snapshot, self.matrix)
        wheels = [
            *_for_this_maker(listed, demand, self.snapshot),
            *(build for build in for_jetson if build.release in releases),
        ]
        return [build for build in wheels if _meets(build, demand)]


def _meets(build: Build, demand: Demand) -> bool:
    is_named = demand.name in (demand.family.name, build.name)
    return is_named and (not demand.specifier or admits(demand.specifier, build.version))


def _for_this_maker(builds: list[Build], demand: Demand, snapshot: Snapshot) -> list[Build]:
    """Drop the builds for other makers' GPUs, unless the demand names one."""
    family, kind = demand.family, snapshot.other_kind
    if local_tag(demand.specifier) or demand.only_variant or demand.name != family.name:
        return builds
    if snapshot.wants_foreign_builds and family.is_always_chosen:
        return [build for build in builds if build.accelerator and build.accelerator.kind == kind]
    return [build for build in builds if not build.foreign]


def is_kept(build: Build) -> bool:
    """Return whether a build is the installed one."""
    return build.wheel is None


def of_family(name: str | None, builds: Sequence[Build]) -> Build | None:
    return next((build for build in builds if build.family.name == name), None)


def depends_on(build: Build, family: Family, matrix: Matrix) -> bool:
    """Return whether a build is compiled against a family, or requires it."""
    required = (matrix.family_of(need.name) for need in on_families(build.requires, matrix))
    return build.family.extends == family.name or family in required
