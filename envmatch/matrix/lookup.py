"""Questions that the matrix answers."""

import re
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeVar

import msgspec
from packaging.version import Version

from envmatch.matrix.rows import (
    AmdCodeRow,
    AppleGpusRow,
    ArchitectureRow,
    BaseRow,
    ComponentRow,
    DocumentedGpusRow,
    DriverRow,
    IndexDependencyRow,
    LibraryFloorRow,
    NeededLibrariesRow,
    OptionalLibraryRow,
    OwnIndexRow,
    PageRow,
    PinRow,
    PlatformTagRow,
    RequirementsRow,
    RuntimeRow,
    SharedFolderRow,
    SonamesRow,
    ToolkitRow,
    UnplannableRow,
    WheelRow,
    WithoutGpuRow,
)
from envmatch.matrix.tables import Tables
from envmatch.model.family import Family, LibraryWheels
from envmatch.model.requirements import name_in
from envmatch.model.snapshot import Kernels
from envmatch.model.versions import Capability, DriverVersion, admits, minor_of
from envmatch.support.errors import InputError

PerRelease = TypeVar(
    "PerRelease",
    AmdCodeRow,
    AppleGpusRow,
    BaseRow,
    DocumentedGpusRow,
    IndexDependencyRow,
    NeededLibrariesRow,
    OwnIndexRow,
    PageRow,
    UnplannableRow,
    WithoutGpuRow,
)
PerToolkit = TypeVar("PerToolkit", ToolkitRow, SonamesRow)


class Matrix(Tables):
    """The compatibility data."""

    # The resolver asks these for each build that it tries.
    _asked_often = (
        "component",
        "distributions",
        "driver_branch",
        "family_of",
        "family_rows",
        "library_floor",
        "of_same_major",
        "owner_of",
        "pins",
        "required_by",
        "runtime",
        "shared_folder",
        "stated",
        "system_needed",
    )

    def wheels(self, package: str, platform: str | None = None) -> list[WheelRow]:
        return self.of_package(WheelRow, package, platform)

    @cached_property
    def all_families(self) -> list[Family]:
        families = (file.family for file in self._family_files.values())
        return sorted(families, key=lambda family: (family.place, family.name))

    @cached_property
    def families(self) -> list[Family]:
        """The families whose builds envmatch chooses."""
        return [family for family in self.all_families if not family.library_wheels]

    @cached_property
    def default_family(self) -> Family:
        return self._the_one([family for family in self.families if family.default], "default")

    @cached_property
    def library_family(self) -> Family:
        """The family of the wheels that hold CUDA's libraries."""
        return self._the_one([f for f in self.all_families if f.library_wheels], "library_wheels")

    @property
    def library_wheels(self) -> LibraryWheels:
        assert self.library_family.library_wheels is not None
        return self.library_family.library_wheels

    @staticmethod
    def _the_one(families: list[Family], key: str) -> Family:
        if len(families) != 1:
            raise InputError(f"exactly one file in families/ must have {key}, not {len(families)}")
        return families[0]

    def family_of(self, package: str) -> Family | None:
        """Return the family that a distribution, or a family's own name, belongs to."""
        by_pattern = (f for f in self.families if f.distributions)
        return self._by_name.get(package) or next(
            (family for family in by_pattern if re.fullmatch(family.pattern, package)), None
        )

    @cached_property
    def _by_name(self) -> dict[str, Family]:
        return {name: family for family in self.families for name in (family.name, *family.names)}

    def owner_of(self, package: str) -> Family | None:
        """Return the family that a distribution belongs to, or is a part of."""
        owners = (family for family in self.families if family.has_part(package))
        return self.family_of(package) or next(owners, None)

    def is_foreign(self, package: str) -> bool:
        """Return whether a distribution's name says that it is for another maker's GPUs."""
        family = self.family_of(package)
        return bool(family and re.fullmatch(family.foreign_distributions, package))

    def is_gpu_package(self, package: str) -> bool:
        """Return whether a distribution is a family's, a part of one, or tied to a CUDA version."""
        of_cuda = self.is_library_wheel(package) or re.fullmatch(
            self.library_wheels.related, package
        )
        return bool(of_cuda or self.owner_of(package))

    def describes(self, package: str) -> bool:
        """Return whether a package is a family's, or a library that one brings."""
        known = self.owner_of(package) or self.component(package)
        return bool(known) or package in self.framework_libraries

    def family_rows(self, kind: type[PerRelease], family: str) -> list[PerRelease]:
        return [row for row in self.rows(kind) if row.package == family]

    def stated(self, kind: type[PerRelease], family: Family, release: Version) -> list[PerRelease]:
        """Return the rows of a section of a family's file that hold for a release."""
        return [row for row in self.family_rows(kind, family.name) if admits(row.releases, release)]

    def from_its_index(self, family: Family, release: Version, variant: str | None) -> list[str]:
        """Return the packages that a build requires, and that only its own index has."""
        rows = self.stated(IndexDependencyRow, family, release)
        return [row.name for row in rows if fnmatchcase(variant or "", row.variant)]

    def without_gpu(self, family: Family, release: Version, platform: str) -> WithoutGpuRow | None:
        rows = self.stated(WithoutGpuRow, family, release)
        return next((row for row in rows if fnmatchcase(platform, row.platform)), None)

    def followers(self, family: Family) -> list[Family]:
        return [other for other in self.families if other.follows and other.extends == family.name]

    def is_library_wheel(self, package: str) -> bool:
        return re.fullmatch(self.library_family.pattern, package) is not None

    @cached_property
    def pinned_packages(self) -> frozenset[str]:
        """The ordinary packages that some release limits without saying so in its metadata."""
        return frozenset(re.split(r"[^a-z0-9-]", row.requirement)[0] for row in self.rows(PinRow))

    @cached_property
    def limited_packages(self) -> frozenset[str]:
        """The ordinary packages, such as NumPy, whose limits are judged without an index."""
        watched = self.pinned_packages & {name for f in self.families for name in f.watches}
        return watched | {name for f in self.families for name in f.compiled_against}

    @cached_property
    def tracked(self) -> re.Pattern[str]:
        """Matches the name of each package whose installed version a rule may ask about."""
        watched = (name for f in self.families for name in (*f.watches, *f.compiled_against))
        patterns = [family.pattern for family in self.all_families]
        patterns += [family.parts for family in self.families if family.parts]
        patterns += [row.members for row in self.rows(SharedFolderRow)]
        patterns += [
            self.library_wheels.related,
            *map(re.escape, sorted({*self.pinned_packages, *watched})),
        ]
        return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))

    def distributions(self, family: Family) -> tuple[str, ...]:
        """Return the names under which the data lists a family's wheels."""
        if not family.runs_on_toolkit:
            return family.names or (family.name,)
        names = dict.fromkeys(row.package for row in self.rows(RuntimeRow))
        return (*(name for name in names if self.family_of(name) is family), *family.names)

    def runtime(self, package: str, release: Version) -> RuntimeRow | None:
        """Return the release's row, or that of the nearest documented one, marked as inferred."""
        if exact := self.find(RuntimeRow, package, release):
            return exact
        known = [row for row in self.rows(RuntimeRow) if row.package == package]
        later = [r for r in known if r.release > release and r.release.major == release.major]
        nearest = (
            min(later, key=lambda row: row.release)
            if later
            else max(
                (r for r in known if r.release < release), key=lambda r: r.release, default=None
            )
        )
        return nearest and msgspec.structs.replace(nearest, basis=f"inferred: as {nearest.release}")

    def library_floor(self, component: str, version: Version) -> LibraryFloorRow | None:
        rows = (row for row in self.rows(LibraryFloorRow) if row.component == component)
        return next((row for row in rows if admits(row.releases, version)), None)

    def needed_only_for(self, package: str, path: str) -> str | None:
        """Return what a library is for, or None where the package cannot do without it."""
        rows = (row for row in self.rows(OptionalLibraryRow) if row.package == package)
        name = path.rpartition("/")[2]
        return next((row.used_for for row in rows if fnmatchcase(name, row.library)), None)

    @cached_property
    def framework_libraries(self) -> frozenset[str]:
        """The packages of CUDA's that some build of the default family requires."""
        rows = self.of_package(RequirementsRow, self.default_family.name, None)
        names = {name_in(text) for row in rows for text in row.requires}
        return frozenset(n for n in names if self.is_gpu_package(n) and not self.family_of(n))

    def required_by(self, package: str, cuda_major: int) -> frozenset[str]:
        """Return the packages that any of its builds for a CUDA major is known to require."""
        return frozenset(
            re.split(r"[^a-z0-9-]", requirement)[0]
            for row in self.of_package(RequirementsRow, package, None)
            if (row.variant or "")[2:-1] == str(cuda_major)
            for requirement in row.requires
        )

    def pins(self, package: str, release: Version, platform: str) -> list[PinRow]:
        family = self.family_of(package)
        return [
            row
            for row in self.rows(PinRow)
            if row.package in (package, family and family.name)
            and fnmatchcase(platform, row.platform)
            and admits(row.releases, release)
        ]

    def toolkit(self, cuda: Version) -> ToolkitRow | None:
        return self.find(ToolkitRow, minor_of(cuda))

    def toolkit_writing(self, ptx_isa: Version) -> Version | None:
        """Return the first CUDA version whose PTX is in this version of the language."""
        return min((r.cuda for r in self.rows(ToolkitRow) if r.ptx_isa == ptx_isa), default=None)

    def cuda_writing(self, kernels: Kernels | None) -> Version | None:
        """Return the CUDA that some PTX tells, as a major where its minors share libraries."""
        cuda = self.toolkit_writing(kernels.ptx_isa) if kernels and kernels.ptx_isa else None
        shared = cuda and cuda.major >= self.library_wheels.oldest_major
        return Version(str(cuda.major)) if cuda and shared else cuda

    def of_same_major(self, kind: type[PerToolkit], cuda: Version) -> PerToolkit | None:
        """The toolkit's row or, for a minor that is not listed, the one before it in its major."""
        earlier = [r for r in self.rows(kind) if r.cuda.major == cuda.major and r.cuda <= cuda]
        return max(earlier, key=lambda row: row.cuda, default=None)

    def driver_branch(self, version: DriverVersion) -> DriverRow | None:
        # Windows numbers run past their branch's own.
        earlier = [row for row in self.rows(DriverRow) if row.branch <= version.branch]
        return max(earlier, key=lambda row: row.branch, default=None)

    def architecture(self, capability: Capability) -> ArchitectureRow | None:
        return self.find(ArchitectureRow, capability)

    def shared_folder(self, package: str) -> str | None:
        """Return the name that stands for all distributions which install the same files."""
        for row in self.rows(SharedFolderRow):
            if match := re.fullmatch(row.members, package):
                return match.expand(row.folder)
        return None

    def component(self, package: str) -> str | None:
        """`cublas` for `nvidia-cublas-cu12` and `nvidia-cublas`."""
        wheel = self.shared_folder(package) or package
        return next((r.component for r in self.rows(ComponentRow) if r.wheel == wheel), None)

    def library_wheel(self, component: str, cuda_major: int) -> str | None:
        """Return the wheel that holds a library: `nvidia-cublas-cu12` for `cublas` and 12."""
        row = self.find(ComponentRow, component)
        if row is None:
            return None
        plain = row.without_suffix_from and cuda_major >= row.without_suffix_from
        return row.wheel if plain else f"{row.wheel}-cu{cuda_major}"

    def system_needed(self, platform_tag: str) -> Version | None:
        """The glibc, or on macOS the system version, that a wheel's platform tag asks for."""
        if match := re.match(r"(?:manylinux|macosx)_([0-9]+)_([0-9]+)_", platform_tag):
            return Version(f"{match[1]}.{match[2]}")
        tags = self.rows(PlatformTagRow)
        return next((row.glibc for row in tags if platform_tag.startswith(row.prefix)), None)

    @cached_property
    def pip_needed(self) -> Version:
        """The oldest pip that understands every platform tag."""
        return max(row.pip for row in self.rows(PlatformTagRow) if row.pip)
