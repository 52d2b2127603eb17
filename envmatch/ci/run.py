"""`check`: reads each file by its kind, and gathers the findings."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from envmatch.checks.causes import by_severity
from envmatch.checks.machine.readings import everything_was_read
from envmatch.ci.containers import compose_findings, dockerfile_findings
from envmatch.ci.dataloaders import dataloader_findings, start_method
from envmatch.ci.images import image_pythons
from envmatch.ci.job_judge import JobJudge
from envmatch.ci.pipelines import Judged, judge_groups
from envmatch.ci.playback import UNFOLLOWED, conditional, is_judged, matters
from envmatch.ci.readers.cog import cog_setup, is_cog
from envmatch.ci.readers.discovery import files_in, kind_of
from envmatch.ci.readers.github import Workflows, is_workflow
from envmatch.ci.readers.gitlab import gitlab_groups, is_pipeline
from envmatch.ci.readers.jobs import JobGroup
from envmatch.ci.report import CheckReport
from envmatch.ci.setup_judge import SetupJudge
from envmatch.ci.targets import Targets
from envmatch.matrix import Matrix, load_matrix
from envmatch.matrix.rows import IndexDependencyRow
from envmatch.model.findings import Finding, Fix, Location
from envmatch.model.snapshot import LINUX_X86_64, Host, Snapshot
from envmatch.projects.conda_file import conda_setup
from envmatch.projects.installs import Install, Setup
from envmatch.projects.locks import lock_setups
from envmatch.projects.pixi_file import PixiProject
from envmatch.projects.pixi_lock import pixi_lock_setups
from envmatch.projects.python_project import PythonProject, tool_of
from envmatch.projects.requirements_file import read_requirements
from envmatch.projects.settings import Project, project_of
from envmatch.projects.toml_file import LIMIT_MB, TomlFile
from envmatch.projects.tools import PIXI, lock_beside
from envmatch.projects.yaml_file import read_yaml, table
from envmatch.support.errors import InputError
from envmatch.support.text import read_text
from envmatch.target import Target

_SILENCER = re.compile(r"#\s*envmatch:\s*ignore(?:\[([^\]]*)\])?")


def check(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = ".",
    target: Target | None = None,
    *,
    machine: Snapshot | None = None,
    ignore: Sequence[str] = (),
    online: bool = False,
    matrix: Matrix | None = None,
) -> CheckReport:
    """Judge a project's files or folders. Nothing about this machine is read.

    `target` describes the machine that will run the code, and `machine` gives what it leaves out.
    `online` reads from the index which GPU packages the others bring.
    """
    judge = SetupJudge(matrix or load_matrix(), machine, online)
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    checker = _Checker(judge, target or Target(), [ignore] if isinstance(ignore, str) else ignore)
    checker.named = [Path(os.path.realpath(path)) for path in named]
    for path in map(Path, named):
        checker.add(path)
    return checker.report()


class _Checker:
    def __init__(self, judge: SetupJudge, given: Target, ignore: Iterable[str]) -> None:
        self.judge, self.given, self.ignore = judge, given, frozenset(ignore)
        self.files: dict[str, Path] = {}
        self.named: list[Path] = []
        self.judged = Judged()
        self._projects: dict[Path, Project] = {}
        self._targets: dict[Path, Targets] = {}
        self._silenced: dict[str, dict[int, list[str]]] = {}
        judge.machine(given)

    def add(self, path: Path) -> None:
        if not os.path.exists(path):
            raise InputError(f"cannot find {path}")
        found = os.path.isdir(path)
        for file in files_in(path) if found else [path]:
            project = self._project(file.parent)
            real = os.path.realpath(file)
            if real not in self.files and not _excluded(file, project):
                self.files[real] = file
                findings = list(self._findings(file, project, found))
                self.judged.findings += filter(partial(self._counts, project), findings)

    def report(self) -> CheckReport:
        matrix = self.judge.matrix
        damaged = everything_was_read(Snapshot(host=Host(platform=LINUX_X86_64)), matrix)
        every = self._targets.values()
        found = [f for f in self.judged.findings if not any(each.excuses(f) for each in every)]
        return CheckReport(
            matrix=matrix.id,
            findings=by_severity(_each_once([*found, *damaged])),
            files=tuple(map(str, self.files.values())),
            gpus=self.judge.gpus,
            jobs=tuple(self.judged.jobs),
            exclusions=tuple(self.judged.exclusions),
        )

    def _project(self, folder: Path) -> Project:
        if folder not in self._projects:
            project = project_of(
                folder, self._projects, [f.name for f in self.judge.matrix.families]
            )
            self._projects[folder] = project
            if project.root not in self._targets:
                self._targets[project.root] = Targets(self.judge, self.given, project)
                self.judged.findings += filter(partial(self._counts, project), _strangers(project))
        return self._projects[folder]

    def _findings(self, path: Path, project: Project, found: bool) -> Iterator[Finding]:
        kind, targets = kind_of(path), self._targets[project.root]
        place = Location(str(path))
        if kind == "python":
            methods = {start_method(self.judge.machine(target)) for target in targets.all}
            yield from dataloader_findings(path, methods)
        elif kind == "dockerfile":
            yield from dockerfile_findings(path, project.root, targets)
        elif kind == "pyproject":
            yield from self._manifest_findings(path, targets)
        elif kind == "lock" and not path.stat().st_size:
            summary = "this lock is empty, as a failed export leaves it"
            yield Finding("unreadable", "unknown", summary, location=place)
        elif kind == "lock":
            yield from _with_fix(targets.findings(self._lock_setups(path)), path)
        elif kind == "pipfile":
            file = TomlFile(path)
            for name in file.table("packages"):
                if is_judged(name.lower(), self.judge.matrix):
                    summary = f"Pipenv's files are not read, so {name} was not checked"
                    yield Finding(UNFOLLOWED, "unknown", summary, location=file.key((), name))
        elif kind == "yaml":
            yield from self._yaml_findings(path, project, found)
        else:
            try:
                install = Install(location=place, wanted=read_requirements(path))
            except InputError as error:
                if not found:
                    raise
                # Only its name suggested that it is pip's.
                yield Finding("unreadable", "unknown", str(error), location=place)
            else:
                setup = Setup(location=place, installs=(install,))
                yield from _with_fix(targets.findings([setup]), path)

    def _manifest_findings(self, path: Path, targets: Targets) -> Iterator[Finding]:
        file = TomlFile(path)
        tool = tool_of(file)
        project = PixiProject(file) if tool is PIXI else PythonProject(file, self._matters)
        findings = targets.findings(list(project.setups().values()))
        lock = lock_beside(path, tool)
        if lock is None:
            yield from _with_fix(findings, path)
            return
        # Which release runs is then the lock's choice, and the lock is judged by itself.
        of_lock = {(f.code, f.subject) for f in targets.findings(self._lock_setups(lock))}
        for finding in findings:
            repeated = (finding.code, finding.subject) in of_lock and self._reads(lock)
            # What a pixi manifest leaves open, its lock settles.
            if not repeated and not (finding.severity == "unknown" and tool is PIXI):
                unlocked = None if finding.code == "no-wheel" else f"where {lock.name} is not used"
                yield conditional(finding, unlocked)

    def _reads(self, lock: Path) -> bool:
        real = Path(os.path.realpath(lock))
        return any(map(real.is_relative_to, self.named))

    def _lock_setups(self, path: Path) -> list[Setup]:
        if path.name == PIXI.lock:
            return list(pixi_lock_setups(path, self._matters).values())
        return lock_setups(TomlFile(path), self._matters)

    def _matters(self, name: str) -> bool:
        matrix = self.judge.matrix
        # These are not judged, but whether they have a source is.
        need_a_source = (row.name for row in matrix.rows(IndexDependencyRow))
        return self.judge.online or matters(name, matrix) or name in need_a_source

    def _yaml_findings(self, path: Path, project: Project, found: bool) -> Iterator[Finding]:
        document, targets = table(read_yaml(path)), self._targets[project.root]
        jobs = JobJudge(self.judge, self.given, project.settings)
        if is_workflow(document):
            workflows = Workflows(_repository(path, project), jobs.platform_of, image_pythons)
            yield from self._job_findings(workflows.groups(path, document), jobs, project)
        elif isinstance(document.get("services"), dict):
            yield from compose_findings(path, document, targets)
        elif is_pipeline(document):
            groups = gitlab_groups(path, document, project.root, image_pythons)
            yield from self._job_findings(groups, jobs, project)
        elif "dependencies" in document:
            yield from _with_fix(targets.findings([conda_setup(path, document)]), path)
        elif is_cog(document):
            for finding in targets.findings([cog_setup(path, document)]):
                # Cog picks the variant itself, so only a fault of the machine's is in doubt.
                yield conditional(finding, "if Cog takes that build" if finding.devices else None)
        elif not found:
            summary = "this is not a workflow, a pipeline, a Compose file or an environment"
            yield Finding("unreadable", "unknown", summary, location=Location(str(path)))

    def _job_findings(
        self, groups: Iterable[JobGroup], jobs: JobJudge, project: Project
    ) -> Iterator[Finding]:
        judged = judge_groups(groups, jobs, partial(self._counts, project))
        self.judged.jobs += judged.jobs
        self.judged.exclusions += judged.exclusions
        yield from judged.findings

    def _counts(self, project: Project, finding: Finding) -> bool:
        if finding.code in self.ignore or finding.code in project.settings.ignore:
            return False
        place = finding.location
        if place is None or place.line is None:
            return True
        if place.file not in self._silenced:
            self._silenced[place.file] = _silenced_lines(Path(place.file))
        codes = self._silenced[place.file].get(place.line)
        return codes is None or (bool(codes) and finding.code not in codes)


def _each_once(findings: list[Finding]) -> list[Finding]:
    """A file that a Dockerfile or a job installs is judged again there, often to the same end."""
    kept: dict[object, list[Finding]] = {}
    for finding in by_severity(findings):
        alike = kept.setdefault((finding.code, finding.location, finding.subject), [])
        # `conditional` adds its condition to the end of a summary.
        if not any(
            finding.summary.startswith(other.summary) and _says_no_more(finding, other)
            for other in alike
        ):
            alike.append(finding)
    survivors = {id(finding) for alike in kept.values() for finding in alike}
    return list(dict.fromkeys(finding for finding in findings if id(finding) in survivors))


def _says_no_more(finding: Finding, other: Finding) -> bool:
    return set(finding.evidence) <= set(other.evidence)


def _with_fix(findings: list[Finding], path: Path) -> Iterator[Finding]:
    """Suggest `fix` for the faults that another build cures."""
    advice = Fix(f"let envmatch mend {path.name}: run `envmatch fix` on it, for the same target")
    for finding in findings:
        curable = finding.severity == "error" and (finding.packages or finding.code == "no-wheel")
        mendable = curable and not path.name.startswith("pylock")
        yield replace(finding, fixes=(*finding.fixes, advice)) if mendable else finding


def _silenced_lines(path: Path) -> dict[int, list[str]]:
    """For each line with the comment, or below it, the codes that it names. None means all."""
    silenced = {}
    text = read_text(path, LIMIT_MB) if path.is_file() else ""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        if match := _SILENCER.search(line):
            alone = not line[: match.start()].strip()
            silenced[number + alone] = re.findall(r"[\w-]+", match[1] or "")
    return silenced


def _repository(workflow: Path, project: Project) -> Path:
    parents = workflow.parents
    return parents[2] if len(parents) > 2 and parents[1].name == ".github" else project.root


def _excluded(path: Path, project: Project) -> bool:
    if not project.settings.exclude:
        return False
    relative = Path(os.path.relpath(path, project.root))
    names = [part.as_posix() for part in (relative, *relative.parents)]
    patterns = [pattern.rstrip("/") for pattern in project.settings.exclude]
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _strangers(project: Project) -> Iterator[Finding]:
    for word, place in project.strangers:
        summary = f"[tool.envmatch] has {word!r}, which this release does not know and passes over"
        yield Finding("unknown-setting", "warning", summary, location=place)
