"""An install from its plan to its proof."""

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from envmatch.checks.causes import UNFINISHED
from envmatch.checks.environment.installs import last_install_ended
from envmatch.checks.machine.memory import FULL
from envmatch.closure.run import resolve_closed
from envmatch.collect.environment.interpreter import ask_interpreter, find_interpreter
from envmatch.collect.run import collect, collect_environment
from envmatch.install.backup import Backup
from envmatch.install.running import StepFailed, run_visibly
from envmatch.install.satisfied import are_met
from envmatch.install.site import Progress, Site
from envmatch.install.transaction import Transaction
from envmatch.matrix import Matrix
from envmatch.matrix.installed import installed_build
from envmatch.model.findings import Evidence, Finding, Fix, fails
from envmatch.model.installer import Installer, venv_python
from envmatch.model.plan import SITE_PACKAGES, Plan, Resolution
from envmatch.model.report import Report, report_of
from envmatch.model.snapshot import Snapshot
from envmatch.proving import smoke_report
from envmatch.resolve.plans import other_extras
from envmatch.resolve.request import Request
from envmatch.resolve.resolver import plan_only
from envmatch.rules.makers import has_gpus
from envmatch.support.errors import InputError
from envmatch.support.signals import on_stop_signals
from envmatch.support.text import counted
from envmatch.target import Target, describe, only_devices, without_packages

FAILED = "install-failed"


class InstallReport(Report, frozen=True, kw_only=True):
    changed: bool = False
    """Whether the environment is different now."""


class Place(Struct, frozen=True, kw_only=True):
    """The machine to install for."""

    target: Target = Target()
    saved: Snapshot | None = None
    devices: tuple[int, ...] = ()

    @property
    def is_here(self) -> bool:
        return self.saved is None and not self.target.names_gpus and self.target.driver is None


class Installation:
    """Making one changes nothing; `carry_out` does."""

    def __init__(
        self, request: Request, place: Place, site: Site, matrix: Matrix, progress: Progress
    ) -> None:
        self.place, self.site, self.matrix = place, site, matrix
        self.makes_venv = site.is_new
        self.snapshot = _machine(site.executable, place, matrix)
        assert self.snapshot.python is not None and self.snapshot.python.executable is not None
        self.python: str = self.snapshot.python.executable
        self.before = site.installed()
        if site.venv and self.makes_venv:
            self.snapshot = _in_new_venv(self.snapshot, os.path.abspath(site.venv))
        self.request, resolution = request, Resolution(plan=None)
        if unfinished := tuple(last_install_ended(self.snapshot, matrix)):
            resolution = replace(resolution, findings=unfinished)
        else:
            try:
                resolution = resolve_closed(request, self.snapshot, matrix, self.before, progress)
            except KeyboardInterrupt:
                summary = "the install was interrupted; the environment is as it was"
                resolution = replace(resolution, findings=(Finding(FAILED, "error", summary),))
        plan = resolution.plan
        if plan and plan.venv:
            advice = Fix("let envmatch make a virtual environment: add --venv PATH")
            refusal = Finding(
                "environment-managed",
                "error",
                "this Python's packages are not pip's to change",
                fixes=(advice,),
            )
            resolution = replace(resolution, findings=(refusal, *resolution.findings))
        elif plan and self._is_done(plan):
            resolution = replace(resolution, plan=replace(plan, commands=()))
        self.report = InstallReport(**asdict(report_of(resolution, self.snapshot, matrix.id)))

    @property
    def can_start(self) -> bool:
        return self.report.plan is not None and not fails(self.report.findings)

    @property
    def has_work(self) -> bool:
        return bool(self.report.plan and self.report.plan.commands)

    def prove(
        self, report: InstallReport, run_kernels: Callable[[Snapshot], Snapshot]
    ) -> InstallReport:
        """Add the kernels' results, where the GPUs that were planned for are this machine's."""
        plan = report.plan
        if plan is None or not self.place.is_here or not has_gpus(self.snapshot, self.matrix):
            return report
        with _with_environment(plan.environment, self.site.executable):
            machine = collect(Installer.of(self.snapshot, plan.venv).executable, self.matrix)
            proof = smoke_report(
                run_kernels(only_devices(machine, self.place.devices)), self.matrix
            )
        # The install is whole even where another's job leaves no room to prove it. A Mac has only
        # one build, and as a virtual machine it may have no GPU that works.
        proven = (
            replace(f, severity="warning") if f.code == FULL or machine.other_kind == "mps" else f
            for f in proof.findings
        )
        findings = (*proven, *report.findings)
        return replace(report, findings=findings, smoke=proof.smoke, snapshot=proof.snapshot)

    def _is_done(self, plan: Plan) -> bool:
        """Whether only other packages keep the commands alive, and those are there too."""
        families = ((p, self.matrix.family_of(p.name)) for p in plan.packages)
        extras = any(family and other_extras(p.extras, family) for p, family in families)
        if not plan.others or plan.unnamed or plan.rewrite or extras:
            return False
        if not are_met(plan.others, plan.constraints, plan.left_out, self.before, self.snapshot):
            return False
        ours = replace(self.request, requirements=tuple(p.requirement for p in plan.packages))
        if not plan.packages:
            return True
        alone = plan_only(ours, self.snapshot, self.matrix)
        return alone is not None and not alone.commands

    def carry_out(self, progress: Progress) -> InstallReport:
        """Install the plan. However that fails, the environment is put back as it was."""
        backup, reason = None, None
        try:
            with on_stop_signals(signal.default_int_handler):
                snapshot = self._make_venv(progress) if self.makes_venv else self.snapshot
                backup = self.site.backup()
                self._install(snapshot, backup, progress)
        except StepFailed as stop:
            reason = str(stop)
        except KeyboardInterrupt:
            reason = "the install was interrupted"
        except OSError as error:
            reason = f"the install failed: {error.strerror}"
        except BaseException:
            self._undone("", backup)
            raise
        if reason:
            return self._undone(reason, backup)
        assert backup is not None and self.report.plan is not None
        with on_stop_signals(signal.SIG_IGN):
            backup.discard()
        plan = self.report.plan
        changed = bool(plan.remove or plan.rewrite) or self.site.installed() != self.before
        return replace(self.report, changed=changed)

    def _install(self, snapshot: Snapshot, backup: Backup, progress: Progress) -> None:
        plan, index = self.report.plan, self.request.torch_index_url
        assert plan is not None
        with tempfile.TemporaryDirectory(prefix="envmatch-", ignore_cleanup_errors=True) as folder:
            Transaction(
                plan,
                snapshot,
                self.before,
                self.matrix,
                Path(folder),
                index,
                progress,
                backup,
                self.site.locks,
            ).carry_out()
        for difference in _differences(
            plan, collect_environment(self.site.executable, self.matrix), self.matrix
        ):
            raise StepFailed(difference)

    def _undone(self, reason: str, backup: Backup | None) -> InstallReport:
        finding = Finding(FAILED, "error", f"{reason}; the environment is as it was")
        changed = False
        with on_stop_signals(signal.SIG_IGN):
            try:
                if self.makes_venv and self.site.venv:
                    shutil.rmtree(self.site.venv, ignore_errors=True)
                elif backup and (lost := backup.undo()):
                    changed, finding = True, _partly_undone(reason, lost)
            except OSError as error:
                summary = f"{reason}, and putting the earlier packages back failed too: {error}"
                again = Fix("they are still kept; remove that obstacle, and run this install again")
                changed, finding = True, Finding(UNFINISHED, "error", summary, fixes=(again,))
        return replace(self.report, findings=(finding, *self.report.findings), changed=changed)

    def _make_venv(self, progress: Progress) -> Snapshot:
        assert self.site.venv is not None and self.snapshot.python is not None
        folder = os.path.abspath(self.site.venv)
        uv = self.snapshot.python.uv
        command = ("uv", "venv", "--python", self.python) if uv else (self.python, "-m", "venv")
        run_visibly("making the environment", (*command, folder), locks=self.site.locks)
        self.site.hold_packages(progress)
        self.before = self.site.installed()
        return replace(
            self.snapshot, python=collect_environment(self.site.executable, self.matrix).python
        )


def _partly_undone(reason: str, lost: list[str]) -> Finding:
    return Finding(
        FAILED,
        "error",
        f"{reason}; the earlier packages are back, apart from {counted(len(lost), 'file')} that "
        "another package wrote over",
        tuple(Evidence(f"{path} is not as it was", "its size and time") for path in lost[:3]),
        (Fix("install the package that owns them again, with --force-reinstall --no-deps"),),
    )


@contextlib.contextmanager
def _with_environment(variables: Mapping[str, str], python: str | None) -> Iterator[None]:
    """Set the plan's search paths, as the user is told to."""
    earlier = {name: os.environ.get(name) for name in variables}
    for name, folders in variables.items():
        site = ask_interpreter(find_interpreter(python)).destinations[0].purelib
        ours = folders.replace(SITE_PACKAGES, site)
        os.environ[name] = os.pathsep.join(filter(None, (ours, earlier[name])))
    try:
        yield
    finally:
        for name, value in earlier.items():
            os.environ.pop(name)
            os.environ.update({} if value is None else {name: value})


def _machine(python: str | None, place: Place, matrix: Matrix) -> Snapshot:
    """The target's GPUs and driver, with this interpreter and its packages."""
    elsewhere = place.saved or place.target.names_gpus
    here = collect_environment(python, matrix) if elsewhere else collect(python, matrix)
    base = here
    if saved := place.saved:
        glibc = min(filter(None, (saved.host.glibc, here.host.glibc)), default=None)
        base = replace(
            saved,
            host=replace(saved.host, glibc=glibc),
            python=here.python,
            packages=here.packages,
            dependents=here.dependents,
            unfinished_install=here.unfinished_install,
            smoke=(),
        )
    machine = describe(place.target, matrix, base)
    if machine.host.platform != here.host.platform or machine.python != here.python:
        assert here.python is not None
        raise InputError(
            f"{here.python.executable} is Python {here.python.tag} on {here.host.platform}; the "
            "target is not, and `envmatch resolve` prints the commands for another system"
        )
    return only_devices(machine, place.devices)


def _in_new_venv(snapshot: Snapshot, folder: str) -> Snapshot:
    assert snapshot.python is not None
    python = replace(
        snapshot.python,
        site_packages=None,
        executable=venv_python(folder, snapshot),
        pip=None,
        externally_managed=False,
    )
    return without_packages(replace(snapshot, python=python))


def _differences(plan: Plan, snapshot: Snapshot, matrix: Matrix) -> Iterator[str]:
    """Installers can succeed and do nothing."""
    for planned in plan.packages:
        package = snapshot.package(planned.name)
        found = installed_build(package, snapshot, matrix) if package else None
        # Only on PyTorch's index can one version be several wheels.
        if (
            found is None
            or found.version != planned.version
            or (found.family.variant_index and found.variant not in (None, planned.variant))
        ):
            left = found or f"no {planned.name}"
            yield f"the installer succeeded, but left {left} in place of {planned}"
        elif package and package.gone:
            yield f"the installer succeeded, but left {planned} without {package.gone[0]}"
