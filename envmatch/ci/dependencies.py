"""With the index: the GPU packages that an install's other packages bring."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement

from envmatch.closure.closed_set import ClosedSet
from envmatch.closure.index_view import IndexView
from envmatch.closure.readings import Readings
from envmatch.closure.unlisted import runs_here
from envmatch.closure.uv import NoSolution, Uv
from envmatch.index.client import Unreadable
from envmatch.index.settings import index_settings
from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.model.codec import to_builtins
from envmatch.model.findings import Evidence, Finding, Location
from envmatch.model.markers import applies
from envmatch.model.requirements import name_in, parse_all, parse_requirement, without_marker
from envmatch.model.snapshot import Snapshot
from envmatch.model.versions import public
from envmatch.projects.installs import Install
from envmatch.projects.requirements_file import Entry
from envmatch.resolve.request import on_families
from envmatch.support.snapshot_file import parse_snapshot


def with_dependencies(
    install: Install, snapshot: Snapshot, matrix: Matrix
) -> tuple[Install, list[Finding]]:
    """Return the install with a line for each family that it brings, and what else is found."""
    lines = {
        requirement.name: (requirement, entry.location)
        for entry in install.wanted.requirements
        if (requirement := parse_requirement(entry.text)) and not requirement.url
        if applies(requirement, snapshot)
    }
    if install.no_deps or all(matrix.describes(name) for name in lines):
        return install, []
    limits = parse_all(entry.text for entry in install.wanted.constraints)
    try:
        closed = _closed(
            tuple(_for_pypi(requirement) for requirement, _ in lines.values()),
            tuple(_for_pypi(limit) for limit in limits if applies(limit, snapshot)),
            msgspec.json.encode(to_builtins(Snapshot(host=snapshot.host, python=snapshot.python))),
            matrix,
        )
    except (NoSolution, Unreadable) as error:
        summary = "the dependencies of this install are not known"
        unread = Finding("unchecked-requirement", "unknown", summary, (Evidence(str(error), "uv"),))
        return install, [replace(unread, location=install.location)]

    def place_of(name: str) -> Location:
        through = (lines[each][1] for each in (name, *closed.leading_to([name])) if each in lines)
        return next(through, install.location)

    added = [Entry(text, place_of(name_in(text))) for text in _needs_on_families(closed, matrix)]
    wanted = replace(install.wanted, requirements=(*install.wanted.requirements, *added))
    findings = [
        replace(finding, location=place_of(name))
        for name in closed.with_gpu_code()
        for finding in runs_here(closed.build_of(name), closed.readings[name], snapshot, matrix)
    ]
    return replace(install, wanted=wanted), findings


def _for_pypi(requirement: Requirement) -> str:
    """A variant has the same other dependencies as PyPI's build of its release."""
    return f"{requirement.name}[{','.join(requirement.extras)}]{public(requirement.specifier)}"


def _needs_on_families(closed: ClosedSet, matrix: Matrix) -> Iterator[str]:
    for build in closed.found():
        yield from map(without_marker, on_families(build.requires, matrix))


@cached_per_matrix(maxsize=256)
def _closed(
    requirements: tuple[str, ...], limits: tuple[str, ...], machine: bytes, matrix: Matrix
) -> ClosedSet:
    """`machine` is a snapshot as JSON, by which the jobs that install the same share one answer."""
    snapshot, settings = parse_snapshot(machine.decode(), "the target"), index_settings(None)
    wanted, index = parse_all(requirements), IndexView(settings, matrix)
    index.look_up([wanted[0].name])
    with tempfile.TemporaryDirectory(prefix="envmatch-", ignore_cleanup_errors=True) as folder:
        packages = Uv(settings, snapshot, Path(folder)).closed(requirements, limits)
    others = [requirement for requirement in wanted if not matrix.family_of(requirement.name)]
    readings = Readings(index.client, matrix, lambda _: None)
    return ClosedSet(packages, wanted, others, readings, snapshot, matrix)
