"""A family of GPU packages: what no wheel can tell about itself.

Each field is a key of the family's file in `data/families`. docs/architecture.md shows one.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct


class _Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Interface(_Section, frozen=True, kw_only=True):
    """How other packages are compiled against a framework."""

    libraries: str
    """A pattern for the names of the libraries that they link."""
    symbols: str
    """A pattern for the start of the symbols that only this framework defines."""
    lesser_symbols: str
    """The same, for symbols that an unrelated library could also name so."""
    arch_list_variable: str
    builder: str


class CondaNames(_Section, frozen=True, kw_only=True):
    names: tuple[str, ...]
    toolkits: tuple[str, ...] = ()
    """The packages whose version selects the CUDA variant."""
    cpu_marker: str = ""


class LogPatterns(_Section, frozen=True, kw_only=True):
    """How the family's own messages describe its build."""

    build_cuda: tuple[str, ...] = ()
    cpu_build: tuple[str, ...] = ()
    rocm_build: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()


class LibraryWheels(_Section, frozen=True, kw_only=True):
    """Marks the family of wheels that hold CUDA's libraries for the other families."""

    bundle: str
    """The package whose extras stand for the libraries of one toolkit."""
    related: str
    """A pattern for the other packages that are tied to a CUDA version."""
    further_libraries: tuple[str, ...] = ()
    """Libraries that are traced, although no table describes them."""
    oldest_major: int
    """The first CUDA major whose libraries exist as wheels."""
    folders: dict[str, str]
    """By system, where a wheel with a suffix such as `-cu12` puts its libraries."""
    common_folders: dict[str, str]
    """The same for the wheels without a suffix, which share one folder."""


class FromSource(_Section, frozen=True, kw_only=True):
    """How a package is built for which PyPI has only the source."""

    tools: tuple[str, ...] = ()
    """What its build imports, beside the family that it extends."""
    variables: dict[str, str] = {}
    """For a CUDA build. `{sm}` stands for a list like `86;90`, and `{sm_major}` for `80;90`."""
    page: str = ""
    """Its page of wheels for one `{release}`, such as 2.4.0, and `{variant}` of that family."""
    page_tag: str = ""
    """The local tag of the wheels there, from `{major}`, `{minor}` and `{variant}`."""


class Family(_Section, frozen=True, kw_only=True, eq=False):
    name: str
    """The file's name, and the name by which users ask for whichever distribution fits."""
    source: tuple[str, ...] = ()
    title: str = ""
    """The name in prose, where that differs."""
    place: int = 100
    """Where it stands in lists."""
    aliases: tuple[str, ...] = ()
    """What else people call it in CI matrices."""
    misnomers: tuple[str, ...] = ()
    """Names that people ask pip for by mistake."""
    distributions: str = ""
    """A pattern for the names of its distributions, which all install the same folder."""
    names: tuple[str, ...] = ()
    """The distributions among which a plan chooses, the preferred first."""
    parts: str = ""
    """A pattern for the distributions that it requires to hold its compiled code."""
    since: str = "0"
    """The first release that the data describes."""
    module: str = ""
    """The folder that is imported, where that differs from the name."""

    default: bool = False
    """Whether it is planned when a request names no GPU package."""
    runs_on_toolkit: bool = False
    """Whether each distribution is for some CUDA toolkits, with which it compiles at run time."""
    variant_index: bool = False
    """Whether PyTorch's index has its variants."""
    has_cpu_build: bool = False
    works_without_gpu: bool = False
    """Whether its CUDA builds also serve on a machine without a GPU."""
    variant_extras: dict[str, str] = {}
    """The extras that select a variant. A plan uses the first of each variant."""
    variant_libraries: str = ""
    """Where one wheel holds a library for each CUDA version: a pattern whose group is `126`."""
    gpu_extras: tuple[str, ...] = ()
    """The extras that a plan adds for a GPU, in the releases that have them."""
    toolkit_extras: tuple[str, ...] = ()
    """The extras with which users say that CUDA's libraries are on the system."""
    gpu_code: Literal["essential", "when-asked", "optional", "none"] = "essential"
    """Whether a build is refused when its GPU code cannot run. `when-asked` spares one that is
    only required by another package, which may never call it."""
    has_source_releases: bool = False
    """Whether a release without a wheel installs all the same."""
    from_source: FromSource | None = None
    nvcc: Literal["", "to-install", "on-first-use"] = ""
    """When it needs a CUDA compiler on the machine."""
    foreign_distributions: str = ""
    """A pattern for the distributions that are for other makers' GPUs."""

    cpu_twin: str = ""
    """The distribution that holds its CPU build under a name that does not say so."""
    needs_c_compiler: bool = False
    """Whether it compiles C against Python's headers when it is used."""

    extends: str | None = None
    """The family that it is compiled against."""
    cuda_match: Literal["none", "major", "minor"] = "major"
    """How closely its CUDA must match that family's, unless a release's row says otherwise."""
    follows: bool = False
    """Whether it is released in step with that family, and has GPU code only for its own extra
    operators. That family is then chosen first."""
    comes_with: str | None = None
    """The family that requires one exact release of it. It is planned only when others ask."""
    compiled_against: dict[str, str] = {}
    """Other packages whose major version is part of its binary interface, with a finding code."""
    watches: tuple[str, ...] = ()
    """Other packages whose installed version matters to it. Where one also has a row in `pins`,
    the data is taken to hold every limit on it, and a request for it needs no index."""

    provides_libraries: bool = False
    """Whether it brings CUDA's libraries as wheels, and loads them for others."""
    takes_later_minors: str = ""
    """A pattern for the distributions that run on later CUDA minors than they were tested with."""
    library_extra: str = ""
    """The extra that installs its CUDA libraries as wheels."""
    compiled_at_run_time: str = ""
    """An operation that NVRTC compiles when it is first used, as an example for messages."""

    version_file: str = ""
    """A file in its module that states `__version__` and `cuda`."""
    main_libraries: tuple[str, ...] = ()
    """Patterns for the ends of the paths of the libraries that hold its GPU code."""
    flags_in: tuple[str, ...] = ()
    """Main libraries that record nvcc's flags, which tell their own code from linked code."""
    arch_list_in: tuple[str, ...] = ()
    """Smaller libraries that hold the same targets as a list."""
    amd_code_in: tuple[str, ...] = ()
    """The libraries that hold the GPU code of its ROCm builds."""
    hook: str = ""
    """The module in `envmatch.hooks` that predicts which libraries it loads."""
    smoke: str = ""
    """Its test in `envmatch.probes.kernels`."""
    compiled_modules: tuple[str, ...] = ()
    """Without a smoke test, the first of these that exists is imported, to load its GPU code."""

    image: str = ""
    """Its container image, whose tags start like `2.9.1-cuda12.8`."""
    interface: Interface | None = None
    conda: CondaNames | None = None
    log: LogPatterns = LogPatterns()
    library_wheels: LibraryWheels | None = None

    @property
    def folder(self) -> str:
        return self.module or self.name.replace("-", "_")

    @property
    def pattern(self) -> str:
        return self.distributions or "|".join(map(re.escape, self.names or [self.name]))

    @property
    def serves_without_gpu(self) -> bool:
        return self.has_cpu_build or self.works_without_gpu

    @property
    def is_always_chosen(self) -> bool:
        """Whether only envmatch can choose its build, and every plan names the installed one."""
        return self.variant_index or self.runs_on_toolkit

    def variant_for(self, extras: Iterable[str]) -> str | None:
        """Return the variant that one of these extras selects."""
        return next(filter(None, map(self.variant_extras.get, sorted(extras))), None)

    def has_part(self, package: str) -> bool:
        return bool(self.parts) and re.fullmatch(self.parts, package) is not None

    def is_main_library(self, path: str) -> bool:
        return any(fnmatchcase(f"/{path}", f"*/{pattern}") for pattern in self.main_libraries)

    def __str__(self) -> str:
        return self.title or self.name
