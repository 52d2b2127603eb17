"""From chosen builds to a plan: what to remove, pin and install, and what to know about it."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envmatch.checks.environment.extensions import tied_to_framework
from envmatch.matrix import Matrix
from envmatch.model.build import PYPI, Build, Native, Supply
from envmatch.model.family import Family
from envmatch.model.findings import Basis, weakest
from envmatch.model.installer import Installer
from envmatch.model.plan import SITE_PACKAGES, Plan, PlannedPackage, Step
from envmatch.model.requirements import merged, name_in, parse_all, without_marker
from envmatch.model.snapshot import WINDOWS, Snapshot
from envmatch.model.versions import DriverVersion, variant_of
from envmatch.resolve.candidates import depends_on, is_kept, of_family
from envmatch.resolve.commands import commands_for, index_options, unnamed_words
from envmatch.resolve.from_source import as_planned, step_for
from envmatch.resolve.removals import is_installed, removals, rewrites
from envmatch.resolve.request import Demands, Request
from envmatch.rules.driver import branch_range, driver_floor, native_cuda
from envmatch.rules.kernels import library_limits
from envmatch.rules.library_files import search_path
from envmatch.rules.neighbours import breaker, undeclared_pins
from envmatch.support.text import HIDDEN, listed, without_credentials


def plan_for(
    chosen: Sequence[Build], demands: Demands, request: Request, snapshot: Snapshot, matrix: Matrix
) -> Plan:
    builds = [
        as_planned(build, of_family(build.family.extends, chosen), demands, snapshot, matrix)
        for build in chosen
        if build.family in matrix.families and _is_named(build, chosen, demands, matrix)
    ]
    builds.sort(key=lambda build: matrix.families.index(build.family))
    # What a repository holds has no version to name.
    released = [build for build in builds if not (build.is_source and build.on_own_index)]
    packages = tuple(_planned(build, demands, request, snapshot, matrix) for build in released)
    remove = tuple(dict.fromkeys(removals(released, request, snapshot, matrix)))
    supplies = [build.supply for build in builds if build.supply]
    library_path = next(filter(None, (supply.library_path for supply in supplies)), None)
    venv = request.venv if snapshot.python else None
    known = {build.name for build in builds} | matrix.limited_packages
    others = _held(demands.others, chosen, matrix)
    plan = Plan(
        packages=packages,
        pins=_pins(builds, snapshot, matrix),
        others=others,
        constraints=demands.constraints,
        unnamed=demands.unnamed,
        options=request.options,
        remove=remove,
        rewrite=tuple(rewrites(released, packages, remove, snapshot, matrix)),
        library_path=library_path,
        environment=_environment(library_path, supplies, venv, snapshot),
        unchecked=(
            *(r.name for r in parse_all(others) if not _is_known(r, known, matrix)),
            *(words[-1] for words in demands.unnamed),
        ),
        venv=venv,
        minimum_driver=_minimum_driver(builds, snapshot, matrix),
        basis=weakest([basis for b in builds for _, basis in _facts(b, matrix)] or ["measured"]),
        notes=(*_notes(builds, snapshot, matrix), *request.notes),
    )
    plan = _with_steps(plan, builds, demands, snapshot, matrix)
    addresses = [*plan.others, *plan.options, *unnamed_words(plan)]
    addresses += [request.torch_index_url] * any(package.index_url for package in packages)
    if any(without_credentials(address) != address for address in addresses):
        hidden = (
            "A login or query in a URL is not printed; give it to pip, as through ~/.netrc. "
            f"A token in its path is printed as {HIDDEN}; put it back."
        )
        plan = replace(plan, notes=(*plan.notes, hidden))
    installer = Installer.of(snapshot, plan.venv)
    changes = (
        plan.others
        or plan.unnamed
        or plan.steps
        or plan.remove
        or plan.rewrite
        or any(other_extras(demand.extras, demand.family) for demand in demands.wanted)
        or not all(package.installed for package in packages)
        or _needs_other_dependencies(builds, plan.pins, snapshot, matrix)
    )
    picked = [word for device in request.devices for word in ("--device", str(device))]
    tested = [build for build in builds if build.family.smoke]
    on_cpu = any(build.is_cpu for build in tested) and not any(build.runtime for build in tested)
    on_cpu = on_cpu and not snapshot.other_kind
    return replace(
        plan,
        commands=commands_for(plan, installer, snapshot, matrix) if changes else (),
        verify=(
            *request.launcher,
            "smoke",
            "--python",
            installer.executable,
            *(["--cpu"] if on_cpu else picked),
        ),
    )


def _is_named(build: Build, chosen: Sequence[Build], demands: Demands, matrix: Matrix) -> bool:
    """A package that stays and has no part in the request is kept out of the installer's sight."""
    demand = demands.of(build.family)
    needed = any(not is_kept(b) and depends_on(b, build.family, matrix) for b in chosen)
    asked = demand is not None and demand.asked
    return not is_kept(build) or build.family.is_always_chosen or asked or needed


def _is_known(requirement: Requirement, known: Collection[str], matrix: Matrix) -> bool:
    return not requirement.url and (requirement.name in known or matrix.describes(requirement.name))


def other_extras(extras: Iterable[str], family: Family) -> set[str]:
    """Return the extras that bring more than GPU code and CUDA's libraries."""
    return {*extras} - {family.library_extra, *family.gpu_extras, *family.variant_extras}


def _with_steps(
    plan: Plan, builds: Sequence[Build], demands: Demands, snapshot: Snapshot, matrix: Matrix
) -> Plan:
    """Install what is compiled after its base, and the other packages, which may need it, last."""
    steps, tools = [], []
    for build in (build for build in builds if build.is_source and build.family.from_source):
        package, demand = plan.package(build.name), demands.of(build.family)
        if package and package.installed:
            continue
        words = (package.requirement,) if package else demand.source if demand else ()
        base = of_family(build.family.extends, builds)
        step, its_tools = step_for(build, words, base, demands, snapshot, matrix)
        # Its own dependencies must not move the base that it is compiled against.
        held = [p.requirement for p in plan.packages if base and p.name == base.name]
        steps.append(replace(step, arguments=(*held, *step.arguments)))
        tools += [tool for tool in its_tools if not matrix.family_of(name_in(tool))]
    if steps and (rest := (*plan.others, *unnamed_words(plan))):
        kept = [package.requirement for package in plan.packages]
        steps.append(Step(requirements=rest, arguments=(*kept, *plan.pins, *index_options(plan))))
    return replace(plan, steps=tuple(steps), pins=tuple(dict.fromkeys([*plan.pins, *tools])))


def _environment(
    toolkit_folder: str | None, supplies: Sequence[Supply], venv: str | None, snapshot: Snapshot
) -> dict[str, str]:
    site = snapshot.python.site_packages if snapshot.python and not venv else None
    inside = (folder for supply in supplies for folder in supply.wheel_folders)
    folders = [f"{site or SITE_PACKAGES}/{folder}" for folder in inside]
    # On Windows, a toolkit is found through CUDA_PATH.
    folders += [toolkit_folder] if toolkit_folder and snapshot.host.platform != WINDOWS else []
    return search_path(folders, snapshot)


def _held(others: tuple[str, ...], chosen: Sequence[Build], matrix: Matrix) -> tuple[str, ...]:
    """Pin each package from an index whose own requirements have shaped the plan."""
    versions = {b.name: b.version for b in chosen if b.family not in matrix.families}
    requirements = [Requirement(text) for text in others]
    for requirement in requirements:
        if requirement.name in versions and not requirement.url:
            requirement.specifier = SpecifierSet(f"=={versions[requirement.name]}")
    return tuple(map(without_marker, requirements))


def _needs_other_dependencies(
    builds: Sequence[Build], pins: tuple[str, ...], snapshot: Snapshot, matrix: Matrix
) -> bool:
    """A wheel is chosen over the same installed build only where what it loads is wrong."""
    wheels = [build for build in builds if build.wheel]
    needs = parse_all(text for build in wheels if build.supply for text in build.requires)
    return (
        any(b.family.provides_libraries for b in wheels)
        or any(b.family.runs_on_toolkit and b.supply and b.supply.pins for b in wheels)
        or any(
            breaker(need, snapshot) or not snapshot.package(need.name)
            for need in needs
            if matrix.component(need.name)
        )
        or any(breaker(pin, snapshot) for pin in parse_all(pins))
    )


def _planned(
    build: Build, demands: Demands, request: Request, snapshot: Snapshot, matrix: Matrix
) -> PlannedPackage:
    demand, supply = demands.of(build.family), build.supply
    # Which library wheels are needed beside the provider's is the plan's to say.
    asked = demand.extras - {build.family.library_extra} if demand else set()
    selecting = () if build.family.variant_for(asked) else build.extras
    return PlannedPackage(
        name=build.name,
        version=build.version,
        variant=variant_of(supply.cuda) if supply else build.variant,
        index_url=_index_of(build, request),
        from_that_index=tuple(matrix.from_its_index(build.family, build.release, build.variant)),
        extras=tuple(sorted({*(supply.extras if supply else ()), *selecting, *asked})),
        installed=is_installed(build, snapshot, matrix),
    )


def _index_of(build: Build, request: Request) -> str | None:
    """A tagged build that stays needs its index too: some of its dependencies live only there."""
    if build.wheel and build.on_own_index:
        return build.wheel.index
    tagged = build.published and "+" in build.version and build.family.variant_index
    index = build.wheel.index if build.wheel else build.variant if tagged else None
    base = without_credentials(request.torch_index_url).rstrip("/")
    return None if index in (PYPI, None) else f"{base}/{index}"


def _pins(builds: Sequence[Build], snapshot: Snapshot, matrix: Matrix) -> tuple[str, ...]:
    pins = [pin for build in builds for pin in undeclared_pins(build, snapshot, matrix)]
    for build in builds:
        pins += build.supply.pins if build.supply else ()
        pins += library_limits(build, snapshot, matrix) if build.wheel else ()
        against = build.family.compiled_against
        needs = parse_all(build.requires if against else ())
        pins += [
            f"{r.name}{r.specifier}" for r in needs if r.name in against and breaker(r, snapshot)
        ]
    return merged(parse_all(dict.fromkeys(pins)))


def _runtimes(builds: Sequence[Build]) -> set[Version]:
    deciding = (b for b in builds if not b.family.follows and b.family.gpu_code != "optional")
    return {build.runtime for build in deciding if build.runtime}


def _minimum_driver(
    builds: Sequence[Build], snapshot: Snapshot, matrix: Matrix
) -> DriverVersion | None:
    floors = [
        floor for cuda in _runtimes(builds) if (floor := driver_floor(cuda, snapshot, matrix))
    ]
    if floors and (first := branch_range(snapshot, matrix)[0]):
        floor, driver = DriverVersion(str(first)), snapshot.driver and snapshot.driver.version
        # A driver that has reported the GPUs is enough for them, whatever the data infers.
        driven = driver and all(gpu.driven for gpu in snapshot.gpus)
        floors.append(min(floor, DriverVersion(str(driver.branch))) if driver and driven else floor)
    return max(floors, default=None)


def _facts(build: Build, matrix: Matrix) -> Iterator[tuple[str, Basis]]:
    """Yield what choosing this build relies on."""
    yield "presence on the index", build.origin.basis
    if isinstance(build.kernels, Native) and not build.family.follows:
        yield "list of GPUs", build.kernels.origin.basis
    for library in build.provides:
        floor = library.version and matrix.library_floor(library.component, library.version)
        if floor and library.origin:
            yield f"{floor.title} version", library.origin.basis
    if build.needs:
        yield "supported GPUs and toolkits", build.needs.origin.basis


def _notes(builds: Sequence[Build], snapshot: Snapshot, matrix: Matrix) -> Iterator[str]:
    native = native_cuda(snapshot, matrix)
    if native and (newer := sorted(cuda for cuda in _runtimes(builds) if cuda > native)):
        yield (
            f"Ordinary kernels of CUDA {listed(newer)} work on this CUDA {native} driver. "
            "A package that ships only PTX for your GPU would not; we know of none in this plan."
        )
    guesses: dict[tuple[str, ...], list[Build]] = {}
    for build in builds:
        inferred = [what for what, basis in _facts(build, matrix) if basis == "inferred"]
        if build.wheel and build.on_own_index and not build.is_source and not build.jetpack:
            yield f"We have not opened {build}, which is on its project's own index."
        elif inferred and build.wheel and not build.is_source:
            guesses.setdefault(tuple(inferred), []).append(build)
    for facts, alike in guesses.items():
        yield f"For {listed(alike)}, we infer the {listed(facts)} from similar builds."
    for build in builds:
        changes = build.family.interface and not is_installed(build, snapshot, matrix)
        if changes and (tied := tied_to_framework(snapshot)):
            need = f"{listed(tied)} may need another build for this {build.name}"
            yield f"{need}: run doctor again afterwards."
        if (supply := build.supply) and supply.words:
            search = ". It finds them only on the search path below" * bool(supply.wheel_folders)
            source = f"{supply.words}{search}"
            yield f"{build.family} takes its CUDA {supply.cuda} libraries from {source}."
        if supply and supply.library_path:
            where = f"wherever {build.family} is used"
            yield f"{supply.library_path} must be on the loader's path {where}."
