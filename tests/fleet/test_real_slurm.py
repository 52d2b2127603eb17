"""Against Debian's slurm-wlm, with a simulated driver on each node."""

import json
import os
import signal

import pytest

from tests.fleet.clusters import Sandbox, start_slurm, wait_until
from tests.support.simulation import machine_variables

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def slurm(tmp_path_factory, driver_folder):
    def node(gpu, **options):
        return machine_variables(driver_folder, [gpu], **options)

    sandbox = Sandbox(tmp_path_factory.mktemp("slurm"), "slurmctld", "slurmd", "srun")
    nodes = {
        "gpu01": node("V100"),
        "gpu02": node("H100"),
        "chatty": {**node("H100"), "print": "Welcome to the lab"},
        "stuck": node("H100", faults="cuInit=hang"),
        "bare": {**node("H100"), "PATH": "/nowhere"},
    }
    try:
        start_slurm(sandbox, nodes, down=["off"])
        yield sandbox
    finally:
        sandbox.close()


@pytest.fixture(autouse=True)
def _idle_again(slurm):
    """A node takes a while to be idle after an earlier test has cancelled its job."""

    def states():
        return set(slurm.run("sinfo", "-hN", "-o", "%T").stdout.split())

    wait_until(lambda: {state for state in states() if "down" not in state} == {"idle"}, "all idle")


def fleet(slurm, *arguments, **options):
    done = slurm.run("envmatch", "fleet", "--slurm", "--json", *arguments, **options)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    return done, report, {node["name"]: node for node in report["nodes"]}


def jobs(slurm):
    return slurm.run("squeue", "-h", "-o", "%j %T").stdout.splitlines()


def hold(slurm, node):
    """Another user's job takes the node's GPU."""
    slurm.serve("srun", "-w", node, "--gres=gpu:1", "-J", "theirs", "sleep", "600")
    wait_until(lambda: jobs(slurm) == ["theirs RUNNING"], "their job runs")


def release(slurm):
    slurm.run("scancel", "--name=theirs")
    wait_until(lambda: not jobs(slurm), "the queue is empty")


def test_two_nodes_get_one_plan_and_are_saved(slurm, tmp_path):
    options = ["--account=lab", "--time=5", "--partition=gpu", "--smoke", "--save", tmp_path]

    done, report, _ = fleet(slurm, "--nodelist=gpu[01-02]", *options)

    assert done.returncode == 0, done.stderr
    assert report["plan"]["packages"][0]["version"] == "2.14.1+cu126"
    assert "[2/2]" in done.stderr
    saved = {file.stem: json.loads(file.read_text()) for file in tmp_path.iterdir()}
    assert {name: node["gpus"][0]["capability"] for name, node in saved.items()} == {
        "gpu01": "7.0",
        "gpu02": "9.0",
    }
    assert saved["gpu01"]["smoke"][0]["status"] == "passed"
    record = slurm.run("scontrol", "-o", "show", "job").stdout
    assert all(fact in record for fact in ("Account=lab", "TimeLimit=00:05:00", "gpu:1"))


def test_a_partition_selects_its_nodes(slurm):
    assert list(fleet(slurm, "--partition=first")[2]) == ["gpu01"]


def test_each_troubled_node_is_listed_with_its_reason(slurm):
    everything = "--nodelist=gpu[01-02],chatty,stuck,bare,off,typo"
    from_path = ["--node-command=envmatch", "--srun-option=--chdir=/"]

    done, report, nodes = fleet(slurm, everything, *from_path, "--timeout=25")

    assert done.returncode == 1
    assert "down" in nodes["off"]["reason"] and "bad fan" in nodes["off"]["reason"]
    assert "no answer within 25 s" in nodes["stuck"]["reason"]
    assert "envmatch is not installed" in nodes["bare"]["reason"]
    assert "no such node" in nodes["typo"]["reason"]
    assert "Welcome to the lab" in nodes["chatty"]["reason"]
    assert report["uncovered"] == ["bare", "off", "stuck", "typo"]
    assert report["plan"]["packages"][0]["version"] == "2.14.1+cu126"
    wait_until(lambda: not jobs(slurm), "the queue is empty", seconds=15)


def test_a_node_under_maintenance_gets_no_job(slurm):
    window = ["StartTime=now", "Duration=5", "Nodes=gpu02", f"Users={slurm.user}", "Flags=maint"]
    slurm.run("scontrol", "create", "reservation", "ReservationName=works", *window)
    try:
        wait_until(lambda: "maint" in slurm.run("sinfo", "-h", "-n", "gpu02").stdout, "it begins")
        _, report, nodes = fleet(slurm, "--nodelist=gpu[01-02]")
    finally:
        slurm.run("scontrol", "delete", "ReservationName=works")

    assert nodes["gpu02"]["reason"] == "not asked, as Slurm lists it as maint"
    assert (nodes["gpu01"]["status"], report["uncovered"]) == ("ok", ["gpu02"])


def test_a_busy_node_is_given_up(slurm):
    hold(slurm, "gpu02")
    try:
        _, _, nodes = fleet(slurm, "--nodelist=gpu02", "--queue-timeout=2")
        assert "did not leave the queue within 2 s" in nodes["gpu02"]["reason"]
        assert jobs(slurm) == ["theirs RUNNING"]
    finally:
        release(slurm)


def test_inside_an_allocation_other_nodes_are_reached(slurm):
    inside = ["salloc", "-w", "gpu01", "-n", "2"]

    done = slurm.run(*inside, "envmatch", "fleet", "--slurm", "--nodelist=gpu02")

    assert "1 node: 1 ok" in done.stdout, done.stdout + done.stderr


def test_ctrl_c_cancels_running_and_queued_jobs_and_no_others(slurm):
    hold(slurm, "gpu02")
    try:
        process = slurm.start("envmatch", "fleet", "--slurm", "--nodelist=stuck,gpu02")
        wait_until(
            lambda: sorted(job.split()[1] for job in jobs(slurm)) == ["PENDING", *["RUNNING"] * 2],
            "one job runs and one queues",
        )

        os.killpg(process.pid, signal.SIGINT)

        assert "interrupted" in process.communicate(timeout=30)[1]
        wait_until(lambda: jobs(slurm) == ["theirs RUNNING"], "only their job is left", seconds=15)
    finally:
        release(slurm)
