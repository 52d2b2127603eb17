"""Does a build agree with the others beside it?"""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.builds import release_builds, releases_required
from envmatch.model.build import Build, about
from envmatch.model.findings import Evidence, Finding, Severity
from envmatch.model.requirements import clash, name_in, parse_all
from envmatch.model.snapshot import LINUX_X86_64, Package, Snapshot
from envmatch.model.versions import admits, release_of
from envmatch.rules.kernels import has_kernels, library_limits, without_gpus_in

MISMATCH = "companion-mismatch"
# Who asks, as the start of a sentence, and for what.
Party = tuple[str, Sequence[str]]


def made_for(build: Build, release: Version) -> bool:
    """Return whether a build admits that release of the family which it extends."""
    return not (build.base and build.base.releases) or admits(build.base.releases, release)


def suits_base(build: Build, base: Build, snapshot: Snapshot, matrix: Matrix) -> Iterator[Finding]:
    """Yield why a build does not work with this build of the family that it extends."""
    assert build.base is not None
    releases, origin = build.base.releases, build.base.origin
    if releases and not made_for(build, base.release):
        # Patch releases keep the ABI in practice, but pip will still object.
        patches = (f"{base.release.major}.{base.release.minor}.{patch}" for patch in range(10))
        near = any(admits(releases, version) for version in patches)
        finding = Finding(
            _code(build),
            "warning" if near else "error",
            f"{build} was made for another release of {base.name} than {base.release}"
            + (", and pip may replace either" if near else ""),
            evidence=(Evidence(f"{build.name} needs {base.name}{releases}", origin.source),),
            basis=origin.basis,
        )
        yield about(build, finding)
    elif build.base.cuda_match != "none" and not (build.is_cpu and not _has_a_gpu(build, snapshot)):
        if mismatch := _other_accelerator(build, base):
            yield about(build, mismatch)
        elif build.family.follows and build.cuda:
            yield from _operators_have_kernels(build, base, snapshot, matrix)


def _has_a_gpu(build: Build, snapshot: Snapshot) -> bool:
    """Return whether there is a GPU that some build of this one's family could use."""
    return bool(snapshot.gpus) or (build.family.variant_index and snapshot.wants_foreign_builds)


def _code(build: Build) -> str:
    return MISMATCH if build.family.follows else "extension-abi-mismatch"


def _other_accelerator(build: Build, base: Build) -> Finding | None:
    if not build.accelerator or not base.accelerator or build.accelerator == base.accelerator:
        return None
    severity: Severity = "error"
    if build.is_cpu and build.family.gpu_code == "optional":
        return None
    if build.is_cpu:
        severity, effect = "warning", "its own operators fail on GPU tensors"
    elif not build.cuda or not base.cuda:
        effect = "its compiled operators cannot load"
    elif (build.base and build.base.cuda_match == "minor") or build.cuda.major != base.cuda.major:
        effect = "it refuses to import" if build.family.follows else "its kernels cannot load"
    else:
        return None
    if build.origin.basis == "inferred" and not build.wheel and base.is_cpu:
        severity = "warning"
    return Finding(
        _code(build),
        severity,
        f"{build} does not match {base}: {effect}",
        evidence=tuple(
            Evidence(f"{each.name} is a {each.variant} build", each.origin.source)
            for each in (build, base)
        ),
        basis=build.origin.basis,
    )


def _operators_have_kernels(
    build: Build, base: Build, snapshot: Snapshot, matrix: Matrix
) -> Iterator[Finding]:
    """Where the base lacks code for a GPU too, that is the finding."""
    served = without_gpus_in(has_kernels(base, snapshot, matrix), snapshot)
    for finding in has_kernels(build, served, matrix):
        if finding.severity != "unknown":
            yield replace(finding, severity="warning")


def undeclared_pins(build: Build, snapshot: Snapshot, matrix: Matrix) -> list[str]:
    """Return the requirements that a build has and its metadata lacks."""
    rows = matrix.pins(build.name, build.release, snapshot.host.platform)
    return [*(row.requirement for row in rows), *(build.jetpack.pins if build.jetpack else ())]


def party_of(build: Build, snapshot: Snapshot, matrix: Matrix) -> Party:
    limits = library_limits(build, snapshot, matrix) if build.wheel else ()
    return f"{build} needs", [*build.requires, *undeclared_pins(build, snapshot, matrix), *limits]


def requirements_clash(
    build: Build, party: Party, snapshot: Snapshot, matrix: Matrix
) -> Finding | None:
    """Return a finding where no version of some package meets both a build and another party."""
    who, theirs = party
    pair = clash(party_of(build, snapshot, matrix)[1], theirs) if theirs else None
    if pair is None:
        return None
    codes = {name: code for f in matrix.families for name, code in f.compiled_against.items()}
    summary = f"{build} needs {pair[0]}, and {who} {pair[1]}"
    code = codes.get(pair[0].name, "conflicting-packages")
    return about(build, Finding(code, "error", summary, basis="measured"))


def requirement_unmet(build: Build, other: Build) -> Finding | None:
    """Return a finding where a build requires another build of the other's family."""
    if build.base and build.base.family == other.family.name:
        return None
    theirs = re.compile(other.family.pattern)
    for need in parse_all(text for text in build.requires if theirs.fullmatch(name_in(text))):
        if not (need.name == other.name and admits(need.specifier, other.version)):
            summary = f"{build} needs {need}, not {other}"
            return about(build, Finding("conflicting-packages", "error", summary, basis="measured"))
    return None


def goes_with(build: Build, tool: Build, matrix: Matrix) -> Finding | None:
    """Return a finding where a build comes with another release of this tool.

    Builds whose own requirements were not read, or lack it, are taken to be like PyPI's for Linux.
    """
    siblings = release_builds(build.name, build.release, LINUX_X86_64, matrix)
    pins = (releases_required(b.requires, tool.family.name) for b in siblings if b.on_pypi)
    pin = next(filter(None, pins), None)
    minors = {release_of(part.version).release[:2] for part in pin or ()}
    if build.is_cpu or not minors or tool.release.release[:2] in minors:
        return None
    summary = f"{build} goes with {tool.family.name}{pin}, not {tool}"
    return about(build, Finding("conflicting-packages", "error", summary, basis="measured"))


def breaker(requirement: Requirement, snapshot: Snapshot) -> Package | None:
    """Return the installed package that does not meet a requirement."""
    package = snapshot.package(requirement.name)
    return package if package and not admits(requirement.specifier, package.version) else None
