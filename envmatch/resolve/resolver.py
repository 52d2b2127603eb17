"""The resolver's outer steps: whether to plan at all, for which environment, and the way out."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

from msgspec import Struct
from msgspec.structs import replace

from envmatch.checks.environment.freshness import matrix_was_read
from envmatch.matrix import Matrix
from envmatch.matrix.jetson import on_jetson
from envmatch.model.accelerator import accelerator_of
from envmatch.model.build import Build
from envmatch.model.findings import Finding, Fix
from envmatch.model.plan import Alternative, Plan, Rejection, Resolution
from envmatch.model.requirements import parse_all
from envmatch.model.snapshot import Snapshot
from envmatch.model.versions import local_tag, release_of
from envmatch.resolve.beyond_cuda import findings_on, notes_on
from envmatch.resolve.chooser import Choice, Refusal, choose
from envmatch.resolve.dependents import Need, broken_needs, in_words, keeping
from envmatch.resolve.obstacles import obstacles
from envmatch.resolve.plans import plan_for
from envmatch.resolve.preferences import WhatWorks
from envmatch.resolve.request import Demand, Demands, Request, demands_of
from envmatch.rules.driver import with_assumed_driver
from envmatch.rules.kernels import NO_CODE, PTX_TOO_NEW
from envmatch.rules.makers import with_one_maker
from envmatch.rules.neighbours import breaker
from envmatch.support.errors import InputError
from envmatch.support.text import listed, some_of
from envmatch.target import without_packages
from envmatch.wording.remedies import NAME_A_TARGET, UPDATE

NEW_VENV = "gpu-venv"
_OF_AN_OLD_DRIVER = ("driver-too-old", PTX_TOO_NEW)


class Attempt(Struct, frozen=True):
    demands: Demands
    snapshot: Snapshot
    """With a driver assumed, where none is known."""
    choice: Choice = Choice(None)
    plan: Plan | None = None
    findings: tuple[Finding, ...] = ()


def resolve(request: Request, snapshot: Snapshot, matrix: Matrix) -> Resolution:
    whole, snapshot = snapshot, _planned_for(request, snapshot, matrix)
    if not demands_of(request, snapshot, matrix, installed=True).wanted and not request.found:
        if not request.requirements and not request.unnamed:
            raise InputError("there is nothing to repair: no GPU package is installed")
        raise InputError("nothing to resolve: no requirement applies to this machine")
    result = _attempt(request, snapshot, matrix)
    findings = result.findings
    if result.plan is None and not findings:
        from envmatch.resolve.conflict import conflict

        known = request.found or ()
        findings = (conflict(result.choice, result.demands, known, result.snapshot, matrix),)
    ways = _ways_out(result, findings, request, snapshot, matrix)
    builds = result.choice.builds or ()
    chosen = {str(build) for build in builds}
    passed_over = (each for each in result.choice.refusals if str(each.build) not in chosen)
    return Resolution(
        plan=result.plan,
        findings=(*findings, *findings_on(builds, whole, snapshot), *matrix_was_read(matrix)),
        alternatives=tuple(ways),
        rejected=tuple(dict.fromkeys(_rejection(r, result.choice.warnings) for r in passed_over)),
    )


def _ways_out(
    result: Attempt,
    findings: Sequence[Finding],
    request: Request,
    snapshot: Snapshot,
    matrix: Matrix,
) -> list[Alternative]:
    """Return the changes that would give a plan, or a better one."""
    lacking = [f.subject for f in findings if _lacks_a_toolkit(f, matrix) and f.subject]
    own_build_helps = (
        all(demand.family.is_always_chosen for demand in result.demands.wanted if demand.asked)
        and not request.found
        and not (result.plan and on_jetson(snapshot, matrix))
        and _held_back_by_gpus(result, matrix)
    )
    if result.plan and not lacking and not own_build_helps:
        return []
    # Most requests need no way out, and are answered sooner without this code.
    from envmatch.resolve.alternatives import alternatives, source_build, without_the_toolkit

    replan, ways = partial(plan_only, matrix=matrix), list[Alternative]()
    if result.plan is None:
        # Where the data merely lacks what was asked for, what it has is still worth offering.
        if findings[0].severity == "error" or findings[0].code == "no-wheel":
            ways += alternatives(replan, request, result.demands, snapshot, matrix)
    elif lacking:
        ways += without_the_toolkit(replan, request, matrix.family_of(lacking[0]), snapshot)
    if own_build_helps and (from_source := source_build(snapshot, matrix)):
        ways.append(from_source)
    return ways


def leaves_a_gap(resolution: Resolution) -> bool:
    """Return whether the index could tell more than the compatibility data has."""
    unknown = (finding for finding in resolution.findings if finding.severity == "unknown")
    return any(f.code == "unchecked-requirement" or UPDATE in f.fixes for f in unknown)


def _lacks_a_toolkit(finding: Finding, matrix: Matrix) -> bool:
    family = matrix.family_of(finding.subject or "")
    return finding.code == "library-missing" and family is not None and family.runs_on_toolkit


def plan_only(request: Request, snapshot: Snapshot, matrix: Matrix) -> Plan | None:
    """Return the plan without explanations or alternatives, for callers that try many machines."""
    return _attempt(request, _planned_for(request, snapshot, matrix), matrix).plan


def planned_machine(request: Request, snapshot: Snapshot, matrix: Matrix) -> Snapshot:
    """Return the machine as the chooser sees it: with the GPUs within reach, and with a driver."""
    return with_assumed_driver(_planned_for(request, snapshot, matrix), matrix)


def _planned_for(request: Request, snapshot: Snapshot, matrix: Matrix) -> Snapshot:
    snapshot = without_packages(snapshot) if request.venv else snapshot
    if snapshot.other_gpus:
        tags = (local_tag(asked.specifier) for asked in parse_all(request.requirements))
        kind = next((named.kind for named in map(accelerator_of, tags) if named), None)
        snapshot = with_one_maker(snapshot, matrix, kind)
    return snapshot if request.devices else snapshot.without_gpus_out_of_reach()


def _attempt(request: Request, snapshot: Snapshot, matrix: Matrix) -> Attempt:
    demands = demands_of(request, snapshot, matrix, installed=True)
    if found := tuple(obstacles(request, demands, snapshot, matrix)):
        return Attempt(demands, snapshot, findings=found)
    if not demands.wanted and not request.found:
        return Attempt(demands, snapshot)
    machine = with_assumed_driver(snapshot, matrix)
    notes = []
    if machine is not snapshot and machine.driver:
        notes.append(f"This assumes driver {machine.driver.version}, the newest for these GPUs.")
    result = _planned(request, demands, machine, matrix)
    asked = demands_of(request, machine, matrix, installed=False)
    whole = result
    while result.plan is None and (fewer := _without_one(result, asked)):
        result = _planned(request, fewer, machine, matrix)
    if not asked.wanted and not (result.plan and result.plan.commands):
        # A repair that leaves out all that is broken is none.
        result = whole
    if result.plan is None and asked.wanted and asked != result.demands:
        result = _planned(request, asked, machine, matrix)
    if left_out := [d.name for d in demands.wanted if not result.demands.of(d.family)]:
        notes.append(f"No plan also suits the installed {listed(left_out)}, which may not work.")
    result = _keeping_dependents(result, request, notes, matrix)
    if result.plan and (reason := _must_not_change(result.plan, machine)):
        result = _anew(result, result.plan, request, matrix)
        notes.append(f"{reason}, so the commands make a new environment, {NEW_VENV}.")
    if result.plan is None:
        return result
    could_have_one = not request.cpu and not snapshot.host.platform.startswith("macos")
    if not snapshot.gpus and not snapshot.other_gpus and could_have_one and not request.gpus_unseen:
        notes.append(f"No NVIDIA GPU was found here; {NAME_A_TARGET.text}: {NAME_A_TARGET.command}")
    if demands.by_default:
        notes.append(f"The request names no GPU package, so it gets {matrix.default_family}.")
    notes += notes_on(result.choice.builds or (), snapshot, matrix)
    notes += _gain_of_a_newer_driver(result)
    return replace(
        result,
        plan=replace(result.plan, notes=(*result.plan.notes, *notes)),
        findings=(*result.findings, *_unchecked(result.plan, request)),
    )


def _without_one(failed: Attempt, asked: Demands) -> Demands | None:
    """Leave out a package that is merely installed, so that it cannot block the others' plan."""
    spare = [
        demand
        for demand in failed.demands.wanted
        if not asked.of(demand.family) and not demand.family.is_always_chosen
    ]
    stuck = failed.choice.stuck
    spare.sort(
        key=lambda demand: (
            stuck is None or demand.family is not stuck.family,
            not demand.family.extends,
        )
    )
    rest = tuple(demand for demand in failed.demands.wanted if demand not in spare[:1])
    return replace(failed.demands, wanted=rest) if spare and rest else None


def _planned(request: Request, demands: Demands, snapshot: Snapshot, matrix: Matrix) -> Attempt:
    preferences = WhatWorks(demands, request, snapshot, matrix)
    choice = _chosen(demands.wanted, preferences, request.found or ())
    if choice.builds is None and preferences.met_a_risk:
        preferences.takes_risks = True
        choice = _chosen(demands.wanted, preferences, request.found or ())
    if choice.builds is None:
        return Attempt(demands, snapshot, choice)
    plan = plan_for(choice.builds, demands, request, snapshot, matrix)
    return Attempt(demands, snapshot, choice, plan, choice.warnings)


def _chosen(wanted: Sequence[Demand], preferences: WhatWorks, found: tuple[Build, ...]) -> Choice:
    """Look for a conflict among one or two families first: it is quicker to find, and to read."""
    common = [demand for demand in wanted if demand.family.variant_index]
    others = [demand for demand in wanted if not demand.family.is_always_chosen]
    for size in range(1, min(len(others), 3)):
        for some in combinations(others, size):
            if (choice := choose([*common, *some], preferences, found)).builds is None:
                return choice
    return choose(wanted, preferences, found)


def _keeping_dependents(
    result: Attempt, request: Request, notes: list[str], matrix: Matrix
) -> Attempt:
    """Hold the plan back for what installed packages require, or warn where that leaves none."""
    held: list[Need] = []
    demands, snapshot = result.demands, result.snapshot
    while result.plan and (
        broken := broken_needs(result.plan, result.choice.builds or (), snapshot, matrix)
    ):
        reason = f"the installed {some_of(in_words(broken))}"
        kept = _planned(request, keeping([*held, *broken], demands, matrix), snapshot, matrix)
        if kept.plan is None or any(need in held for need in broken):
            warning = Finding(
                "conflicting-packages",
                "warning",
                f"{reason}, and may fail after this plan",
                subject=broken[0][0].name,
            )
            result = replace(result, findings=(*result.findings, warning))
            break
        held, result = [*held, *broken], kept
        notes.append(f"This holds back, because {reason}.")
    plan = result.plan
    if plan and (
        needed := [package.name for package in plan.rewrite if package.name in plan.remove]
    ):
        notes.append(
            f"{listed(needed)} stays, as another package needs it, but "
            f"{matrix.default_family}'s files replace its own."
        )
    return result


def _anew(result: Attempt, plan: Plan, request: Request, matrix: Matrix) -> Attempt:
    """Plan the same builds as wheels or, where conda's have no such wheel, the newest that fit."""
    empty = without_packages(result.snapshot)
    families = [
        build.family.name for build in result.choice.builds or () if build.family in matrix.families
    ]
    for wanted in ([f"{p.name}=={p.version}" for p in plan.packages], families):
        anew = replace(request, requirements=(*request.requirements, *wanted), venv=NEW_VENV)
        fresh = _planned(anew, demands_of(anew, empty, matrix, installed=False), empty, matrix)
        if fresh.plan:
            break
    # The pins hide which newer builds were passed over, and why.
    choice = replace(fresh.choice, refusals=result.choice.refusals) if fresh.plan else fresh.choice
    return replace(fresh, demands=result.demands, snapshot=result.snapshot, choice=choice)


def _must_not_change(plan: Plan, snapshot: Snapshot) -> str | None:
    """Return why pip may not carry out this plan in the examined environment."""
    if not plan.commands or plan.venv or snapshot.python is None:
        return None
    if snapshot.python.externally_managed:
        return "The system manages this Python and refuses pip"
    changing = {*plan.remove, *(p.name for p in plan.packages if not p.installed)}
    changing |= {package.name for package in plan.rewrite}
    changing |= {pin.name for pin in parse_all(plan.pins) if breaker(pin, snapshot)}
    owned = [p.name for p in snapshot.packages if p.installer == "conda" and p.name in changing]
    return f"conda installed {listed(owned)}, which pip must not replace" if owned else None


def _unchecked(plan: Plan, request: Request) -> Iterator[Finding]:
    names = [name for name in plan.unchecked if (name,) not in plan.unnamed]
    names = [name for name in names if ("-e", name) not in plan.unnamed]
    if names and request.found is None:
        online = Fix("let envmatch read the index: pass --online")
        yield Finding(
            "unchecked-requirement",
            "unknown",
            f"not checked: {some_of(names)}. The command pins the GPU packages, so the installer "
            "stops at a conflict instead of replacing them",
            fixes=(online,) if request.can_go_online else (),
        )


def _gain_of_a_newer_driver(result: Attempt) -> Iterator[str]:
    """Name the newest release of what was asked for that only the driver rules out."""
    planned = {build.family: build.release for build in result.choice.builds or ()}
    seen = set()
    for refusal in result.choice.refusals:
        build, demand = refusal.build, result.demands.of(refusal.build.family)
        held_back = build.release > planned.get(build.family, build.release)
        causes = (refusal.because or (refusal,))[0].findings
        cures = [f.fixes[0].text for f in causes if f.code in _OF_AN_OLD_DRIVER and f.fixes]
        wanted = demand and (demand.asked or not build.family.default) and build.family not in seen
        if wanted and held_back and len(cures) == len(causes):
            seen.add(build.family)
            yield f"{build.name} {build.release} would work if you {cures[0]}."


def _held_back_by_gpus(result: Attempt, matrix: Matrix) -> bool:
    """Return whether the framework's newest release that was tried has no code for the GPUs."""
    name = matrix.default_family.name
    refused = [refusal for refusal in result.choice.refusals if refusal.build.name == name]
    if not refused:
        return False
    newest = max(refusal.build.release for refusal in refused)
    planned = result.plan and result.plan.package(name)
    if planned and release_of(planned.version) >= newest:
        return False
    return all(
        not refusal.fits_alone
        and any(f.code == NO_CODE and f.severity != "unknown" for f in refusal.findings)
        for refusal in refused
        if refusal.build.release == newest
    )


def _rejection(refusal: Refusal, tolerated: Sequence[Finding]) -> Rejection:
    """A doubt that the plan has too is not why another build lost."""
    shared = {doubt.code for doubt in tolerated}
    build, finding = refusal.build, min(refusal.findings, key=lambda each: each.code in shared)
    return Rejection(
        package=build.name,
        version=build.version,
        variant=build.variant,
        code=finding.code,
        reason=finding.summary,
    )
