"""What the user asks for."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envmatch.checks.environment.extensions import needed_cuda_major
from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.installed import installed_packages
from envmatch.model.build import Build
from envmatch.model.family import Family
from envmatch.model.markers import applies
from envmatch.model.plan import TORCH_INDEX_URL, Command
from envmatch.model.requirements import (
    EXAMPLE,
    merged,
    name_in,
    parse_all,
    parse_requirement,
    without_marker,
)
from envmatch.model.snapshot import Snapshot
from envmatch.model.versions import admits, pinned, public
from envmatch.resolve.pages import Page, pages_in
from envmatch.rules.compiling import compiler
from envmatch.support.errors import InputError
from envmatch.support.text import is_printable, without_credentials

_REPOSITORY = re.compile(r"(?:git|hg)\+[^#]*?/([\w.-]+?)(?:\.git)?/?(?:@[^#]*)?(?:#.*)?")


class Request(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...] = ()
    """PEP 508. With none, the installed GPU packages are changed as little as possible."""
    constraints: tuple[str, ...] = ()
    """PEP 508. They limit versions without asking for a package."""
    unnamed: tuple[Command, ...] = ()
    options: tuple[str, ...] = ()
    """`unnamed` and `options` are passed on to pip."""
    notes: tuple[str, ...] = ()
    """For the plan to repeat."""
    devices: tuple[int, ...] = ()
    """The GPUs that the user picked, if any."""
    cpu: bool = False
    """Whether the user said that there is no GPU."""
    build: bool = False
    """Whether extensions will be built, so that nvcc's major is preferred."""
    venv: str | None = None
    """A new environment to plan for, in place of the examined one."""
    unidentified: frozenset[str] = frozenset()
    """The families of which some distribution is installed, though it is not known which."""
    gpus_unseen: bool = False
    """Whether there may be GPUs that the snapshot does not show."""
    found: tuple[Build, ...] | None = None
    """The other packages that have GPU code or lead to a family, once the index was read."""
    pypi_first: bool = False
    """Whether PyTorch's index is out of reach, so that what others require is best not on it."""
    any_index: bool = False
    """Whether a package that is only required by another may come from its project's own index."""
    can_go_online: bool = True
    """Whether the command has --online to suggest."""
    torch_index_url: str = TORCH_INDEX_URL
    launcher: Command = ("envmatch",)
    """How envmatch itself is started."""


class Demand(Struct, frozen=True):
    """A wish for one build of a family."""

    family: Family
    name: str
    """The distribution, or the family's own name for whichever fits."""
    specifier: SpecifierSet = SpecifierSet()
    asked: bool = True
    """False for a package that is only installed, or only needed by another."""
    extras: frozenset[str] = frozenset()
    variant: str | None = None
    """The one variant that the user's page of wheels is for."""
    source: Command = ()
    """The repository to build it from, as pip's arguments."""

    def limited_by(self, need: Requirement) -> "Demand":
        name = need.name if self.name == self.family.name else self.name
        extras = self.extras | {
            extra for extra in need.extras if extra in self.family.variant_extras
        }
        return replace(self, name=name, specifier=self.specifier & need.specifier, extras=extras)

    @property
    def only_variant(self) -> str | None:
        return self.variant or self.family.variant_for(self.extras)

    def __str__(self) -> str:
        selecting = sorted(self.extras & {*self.family.variant_extras})
        extras = f"[{','.join(selecting)}]" if selecting else ""
        return f"{self.name}{extras}{self.specifier}{f' ({self.variant})' if self.variant else ''}"


class Demands(Struct, frozen=True, kw_only=True):
    wanted: tuple[Demand, ...] = ()
    """In the order of the families."""
    others: tuple[str, ...] = ()
    """The requirements on packages that no family describes."""
    constraints: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    """The constraints on families. They also hold for one that is only required by another."""
    of_dependents: tuple[tuple[str, str], ...] = ()
    """Installed packages, each with a requirement that the plan must keep."""
    cuda_major: int | None = None
    """The CUDA major that extensions need."""
    unnamed: tuple[Command, ...] = ()
    """The paths and URLs that belong to no family."""
    pages: tuple[Page, ...] = ()
    """The user's pages of wheels, and the builds that their tagged pins name."""
    by_default: bool = False
    """Whether the framework is planned only because nothing else is a GPU package."""

    def of(self, family: Family) -> Demand | None:
        return next((demand for demand in self.wanted if demand.family is family), None)


def checked(text: str) -> Requirement:
    """Parse a requirement that the user gave, or raise an InputError that says what is wrong."""
    requirement = parse_requirement(text.strip()) if is_printable(text.strip()) else None
    if requirement is None:
        reason = "it holds characters that none does"
        try:
            Requirement(text)
        except (InvalidRequirement, RecursionError) as error:
            reason = str(error).partition("\n")[0]
        raise InputError(
            f"{without_credentials(text)!r} is not a requirement such as {EXAMPLE} ({reason})"
        )
    return requirement


def demands_of(request: Request, snapshot: Snapshot, matrix: Matrix, installed: bool) -> Demands:
    """Sort a request by family. `installed` adds the families that are there and must not break."""
    asked = [r for r in map(checked, request.requirements) if applies(r, snapshot)]
    limits = [r for r in map(checked, request.constraints) if applies(r, snapshot)]
    for requirement in (*asked, *limits):
        if meant := next((f for f in matrix.families if requirement.name in f.misnomers), None):
            raise InputError(f"that package is named {meant.name}, not {requirement.name}")
    sources = dict(_repositories(asked, request.unnamed, matrix))
    own = [r for r in asked if _is_chosen(r, matrix)]
    others = [r for r in asked if r not in own and (str(r),) not in sources.values()]
    needs = [need for build in request.found or () for need in on_families(build.requires, matrix)]
    owners = (matrix.owner_of(r.name) for r in (*own, *others, *needs) if not r.url)
    named = {*sources, *filter(None, owners)}
    named |= {
        f for build in request.found or () if (f := matrix.family_of(build.family.extends or ""))
    }
    present = {f for f in matrix.families if installed and _must_keep_working(f, snapshot, matrix)}
    bases = {matrix.family_of(f.extends) for f in (*named, *present) if f.extends}
    # Asking only for other packages means: with a framework that works.
    by_default = bool(asked or request.unnamed) and not named and not request.found
    pages = tuple(pages_in(request.options, own, matrix))
    bases |= {matrix.family_of(page.base) for page in pages}
    planned = {*named, *present, *bases, *([matrix.default_family] if by_default else [])}
    return Demands(
        wanted=tuple(
            _for_pages(_demand(family, own, limits, sources.get(family, ()), matrix), pages)
            for family in matrix.families
            if family in planned
        ),
        others=merged(others),
        constraints=tuple(without_marker(r) for r in limits if not matrix.family_of(r.name)),
        limits=tuple(without_marker(r) for r in limits if matrix.family_of(r.name)),
        cuda_major=_cuda_major(request, snapshot, matrix),
        unnamed=tuple(words for words in request.unnamed if words not in sources.values()),
        pages=pages,
        by_default=by_default,
    )


@cached_per_matrix(maxsize=4096)
def on_families(requires: tuple[str, ...], matrix: Matrix) -> list[Requirement]:
    """Return those of a build's requirements that the chooser has to meet."""
    needs = parse_all(text for text in requires if matrix.family_of(name_in(text)))
    # The data lists no pre-releases, so the installer is left to find those.
    return [need for need in needs if not (pinned(need.specifier) and need.specifier.prereleases)]


def _is_chosen(requirement: Requirement, matrix: Matrix) -> bool:
    family = matrix.family_of(requirement.name)
    if requirement.url and family and family.is_always_chosen:
        raise InputError(
            f"envmatch chooses the build of {family.name}, so it cannot come from a URL"
        )
    return family is not None and not requirement.url


def _repositories(
    asked: list[Requirement], unnamed: tuple[Command, ...], matrix: Matrix
) -> Iterator[tuple[Family, Command]]:
    """Yield the families that are to be built from a repository, each with pip's arguments."""
    addressed: list[tuple[str, str, Command]] = [(r.name, r.url, (str(r),)) for r in asked if r.url]
    for words in unnamed:
        if match := _REPOSITORY.fullmatch(words[-1]):
            addressed.append((canonicalize_name(match[1]), words[-1], words))
    for name, url, words in addressed:
        if (family := matrix.family_of(name)) and family.from_source and ".whl" not in url:
            yield family, words


def _must_keep_working(family: Family, snapshot: Snapshot, matrix: Matrix) -> bool:
    usable = not family.runs_on_toolkit or bool(snapshot.gpus) or snapshot.other_kind == "rocm"
    packages = installed_packages(family, snapshot, matrix) if usable else []
    # What comes with another family is replaced along with it.
    return any(not family.comes_with or package.name != family.name for package in packages)


def _demand(
    family: Family,
    asked: list[Requirement],
    limits: list[Requirement],
    source: Command,
    matrix: Matrix,
) -> Demand:
    own = [r for r in asked if matrix.family_of(r.name) is family]
    names = {r.name for r in own} - {family.name}
    extras = frozenset(str(canonicalize_name(extra)) for r in own for extra in r.extras)
    variants = {family.variant_extras[e]: e for e in sorted(extras) if e in family.variant_extras}
    if len(names) > 1 or len(variants) > 1:
        both = sorted(
            names if len(names) > 1 else (f"{family.name}[{e}]" for e in variants.values())
        )
        raise InputError(f"{' and '.join(both)} overwrite each other; ask for one")
    specifier = SpecifierSet()
    for requirement in own + [r for r in limits if matrix.family_of(r.name) is family]:
        specifier &= public(requirement.specifier) if family.from_source else requirement.specifier
    name = names.pop() if names else family.name
    return Demand(family, name, specifier, bool(own or source), extras, source=source)


def _for_pages(demand: Demand, pages: tuple[Page, ...]) -> Demand:
    """Hold a framework at the build that the user's wheels were compiled against."""
    for page in (page for page in pages if page.base == demand.family.name):
        exact = SpecifierSet(f"=={page.release}")
        named = len(page.release.release) > 2 and admits(public(demand.specifier), page.release)
        releases = exact if named else page.releases
        demand = replace(demand, specifier=demand.specifier & releases, variant=page.variant)
    return demand


def _cuda_major(request: Request, snapshot: Snapshot, matrix: Matrix) -> int | None:
    toolkit = compiler(snapshot) if request.build else None
    return needed_cuda_major(snapshot, matrix) or (toolkit.version.major if toolkit else None)
