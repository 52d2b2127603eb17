"""Gathering, with scripts in place of Slurm's programs. The real ones are in the second tier."""

import os
import signal
import subprocess
import sys
from itertools import chain, repeat
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envmatch.fleet.answers import NodeCommand
from envmatch.fleet.ray_cluster import gather_ray, name_nodes
from envmatch.fleet.slurm import parse_sinfo
from tests.fleet.clusters import ROOT, wait_until
from tests.support.machines import machine
from tests.support.simulation import write_program

SRUN = """echo "$@" >> {log}/srun.log
case "$*" in
*=ok*) cat {nodes}/ok.json;;
*=chatty*) echo 'Welcome {{friend}}'; cat {nodes}/ok.json;;
*=stuck*) sleep 600;;
*=bare*) echo '/env/bin/python: No module named envmatch' >&2
  echo 'srun: error: bare: task 0: Exited with exit code 1' >&2; exit 1;;
*=busy*) echo 'srun: error: Unable to allocate resources: Requested nodes are busy' >&2; exit 1;;
esac"""


@pytest.fixture
def slurm(tmp_path, nodes, monkeypatch):
    """Takes sinfo's lines, and returns the folder of the logs."""

    def install(*lines):
        write_program(tmp_path / "bin/sinfo", "cat <<'END'\n" + "\n".join(lines) + "\nEND")
        write_program(
            tmp_path / "bin/srun", SRUN.format(log=tmp_path, nodes=nodes(ok=machine("7.0")))
        )
        write_program(tmp_path / "bin/scancel", f'echo "$@" >> {tmp_path}/scancel.log')
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        return tmp_path

    return install


def idle(name):
    return f"{name}|gpu*|idle|gpu:v100:4(S:0-1)|none"


@pytest.mark.linux("Slurm")
def test_troubled_nodes_are_listed_and_the_rest_reported(cli, slurm):
    logs = slurm(*map(idle, ["ok", "chatty", "stuck", "bare", "busy"]), "off|gpu|down*|gpu:4|fan")

    result = cli("fleet", "--slurm", "--timeout=2", "--json", "--save", logs / "saved")

    reasons = {node["name"]: node["reason"] for node in result.json["nodes"]}
    assert reasons.pop("ok") is None
    assert reasons == {
        "bare": "envmatch is not installed there: '/env/bin/python: No module named envmatch'",
        "busy": "its job did not leave the queue within 1 s",
        "chatty": "it printed 'Welcome {friend}' beside its snapshot",
        "off": "Slurm lists it as down and not responding (fan)",
        "stuck": "no answer within 2 s",
    }
    assert (result.status, result.pins) == (1, ["torch==2.14.1+cu126"])
    assert "[6/6]" in result.err
    assert "--nodelist=stuck" in (logs / "scancel.log").read_text()
    again = cli("fleet", logs / "saved", "--json")
    assert again.json["uncovered"] == result.json["uncovered"] == ["bare", "busy", "off", "stuck"]


@pytest.mark.linux("Slurm")
@pytest.mark.parametrize(("option", "gres"), [([], "gpu:4"), (["--gpus-per-node=1"], "gpu:1")])
def test_what_srun_is_asked(cli, slurm, option, gres):
    logs = slurm(idle("ok"))
    options = ["--account=a;b", "--time=0:30", "--queue-timeout=20", "--srun-option=--qos=debug"]

    result = cli("fleet", "--slurm", "--smoke", "--python=/env", *options, *option)

    words = (logs / "srun.log").read_text().split()
    assert result.status == 0
    assert {f"--gres={gres}", "--account=a;b", "--time=0:30", "--immediate=20"} <= set(words)
    assert {"--qos=debug", "--partition=gpu"} <= set(words)
    assert words[-6:] == [sys.executable, "-m", "envmatch", "snapshot", "--python=/env", "--smoke"]


@pytest.mark.linux("Slurm")
@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_the_jobs_and_keeps_what_came(slurm, sign):
    logs = slurm(idle("ok"), idle("stuck"))
    command = [sys.executable, "-m", "envmatch", "fleet", "--slurm", "--save", logs / "saved"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        wait_until((logs / "saved/ok.json").exists, "the first node is saved")

        process.send_signal(sign)

        assert process.wait(timeout=30) == 130
    (name,) = {word for word in (logs / "srun.log").read_text().split() if "--job-name" in word}
    assert (logs / "scancel.log").read_text().split() == [name.replace("job-", "")]
    assert (logs / "saved/stuck.failed").exists()


RESOURCES = {
    "(null)": 0,
    "gpu:8": 8,
    "gpu:a100:4(S:0,1)": 4,
    "gpu:v100:2(S:0),gpu:t4:1(S:1),mps:200": 3,
    "gpu:1g.5gb:7,shard:gpu:16": 7,
}


@pytest.mark.parametrize(("resources", "count"), RESOURCES.items())
def test_gpus_are_counted(resources, count):
    assert parse_sinfo(f"n|p|mixed|{resources}|none")[0].gpus == count


def test_a_node_in_two_partitions_is_asked_once():
    (node,) = parse_sinfo("CLUSTER: lab\nn|a*|allocated|gpu:1|none\nn|b|allocated|gpu:1|none\n")

    assert (node.partitions, node.trouble) == (("a", "b"), None)


@given(st.text(alphabet="gpu:,|()*1\n down"))
def test_any_sinfo_output_gives_distinct_named_nodes(text):
    names = [node.name for node in parse_sinfo(f"n|p|idle|{text}|\n{text}")]

    assert all(names)
    assert len(set(names)) == len(names)


def test_ray_nodes_are_named_by_host():
    def node(host, letter, alive=True, reason=2):
        return {
            "NodeManagerHostname": host,
            "NodeID": letter * 56,
            "Alive": alive,
            "DeathReason": reason,
        }

    twins = [node("twin", "a"), node("twin", "b")]
    restarted = [node("back", "c", alive=False), node("back", "d")]
    gone = [node("crashed", "e", alive=False), node("scaled-down", "f", alive=False, reason=4)]

    named = name_nodes([*twins, *restarted, *gone])

    assert {name: node["Alive"] for name, node in named.items()} == {
        "twin-aaaaaaaa": True,
        "twin-bbbbbbbb": True,
        "back": True,
        "crashed": False,
    }


def test_after_ctrl_c_no_task_that_has_answered_is_cancelled(monkeypatch):
    """Ray 2.61 aborts the process that does so while the answer is being stored."""
    ray = Mock()
    ray.nodes.return_value = [
        {"NodeManagerHostname": name, "NodeID": name, "Alive": True} for name in ("fast", "slow")
    ]
    ray.remote().options().remote.side_effect = ["answered", "running"]
    ray.wait.side_effect = chain([KeyboardInterrupt], repeat((["answered"], ["running"])))
    for module in ("ray", "ray.util.scheduling_strategies"):
        monkeypatch.setitem(sys.modules, module, ray)

    with pytest.raises(KeyboardInterrupt):
        list(gather_ray("auto", NodeCommand(), 60, lambda names: None))

    ray.cancel.assert_called_once_with("running")


def test_without_ray_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)

    result = cli("fleet", "--ray", "auto")

    assert result.status == 2
    assert "envmatch[ray]" in result.err


RESTING = [
    "idle~",
    "idle%",
    "idle#",
    "idle!",
    "maint",
    "idle$",
    "mixed@",
    "reboot^",
    "powered_down",
]


@pytest.mark.linux("Slurm")
@pytest.mark.parametrize("wake", [[], ["--wake"]])
def test_resting_nodes_get_a_job_only_on_request(cli, slurm, wake):
    resting = [f"ok-{n}|gpu|{state}|gpu:4|none" for n, state in enumerate(RESTING)]
    logs = slurm(idle("ok"), "ok-busy|gpu|mixed-|gpu:4|none", *resting)

    result = cli("fleet", "--slurm", "--json", *wake)

    jobs = len((logs / "srun.log").read_text().splitlines())
    assert (jobs, len(result.json["uncovered"])) == ((11, 0) if wake else (2, 9))
    assert set(result.verdicts) == (set() if wake else {"unknown node-not-asked"})


@pytest.mark.linux("Slurm")
def test_a_resting_node_keeps_its_saved_snapshot(cli, slurm):
    logs = slurm(idle("ok"))
    cli("fleet", "--slurm", "--save", logs / "saved")
    slurm("ok|gpu|idle~|gpu:4|none")

    result = cli("fleet", "--slurm", logs / "saved", "--save", logs / "saved")
    cli("fleet", "--slurm", "--save", logs / "saved")

    assert (result.status, cli("fleet", logs / "saved").status) == (0, 0)


ROOM = {
    "a-large-node": ("gpu:8|none|128|1000000", [], ["--cpus-per-task=4", "--mem=10240M"]),
    "a-small-node": ("gpu:8|none|2|5000", [], ["--cpus-per-task=1", "--mem=5000M"]),
    "the-users-own": (
        "gpu:1|none|8|64000",
        ["--srun-option=--mem-per-cpu=3G"],
        ["--cpus-per-task=1", "--mem-per-cpu=3G"],
    ),
}


@pytest.mark.linux("Slurm")
@pytest.mark.parametrize(("node", "options", "asked"), ROOM.values(), ids=ROOM)
def test_kernels_get_their_cpus_memory_and_time(cli, slurm, node, options, asked):
    logs = slurm(f"ok|gpu|idle|{node}")

    cli("fleet", "--slurm", "--timeout=600")
    cli("fleet", "--slurm", "--timeout=600", "--smoke", *options)

    plain, smoke = (line.split() for line in (logs / "srun.log").read_text().splitlines())
    assert [word for word in smoke if word.startswith(("--cpus", "--mem"))] == asked
    assert (plain[-1], smoke[-1], "--mem" in str(plain)) == ("snapshot", "--timeout=300.0", False)
