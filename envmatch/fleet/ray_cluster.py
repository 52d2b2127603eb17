"""Gathering through Ray: one task pinned to each node."""

import contextlib
import logging
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import Any
from urllib.parse import urlsplit

from envmatch.collect.smoke.runner import JOBS_VARIABLE
from envmatch.fleet.answers import NodeAnswer, NodeCommand, from_outcome
from envmatch.support.errors import InputError
from envmatch.support.process import Outcome

_CONNECT_SECONDS = 10.0
# Some versions of Ray hide every GPU from a task that reserves none, and reserving them would
# have to wait for the cluster's real work.
_KEEP_GPUS_VISIBLE = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


def gather_ray(
    address: str, command: NodeCommand, timeout: float, expect: Callable[[list[str]], None]
) -> Generator[NodeAnswer, None, None]:
    """Each node's reading as it arrives. However it ends, no task is left behind."""
    with _connected(address) as ray:
        nodes = name_nodes(ray.nodes())
        expect(list(nodes))
        pending: dict[Any, str] = {}
        try:
            task = ray.remote(_task())
            for name, node in nodes.items():
                if node["Alive"]:
                    pinned = task.options(**_pinned_to(node["NodeID"]))
                    pending[pinned.remote(list(command.launcher), command.arguments)] = name
                else:
                    yield NodeAnswer(name, reason=_cause_of_death(node))
            deadline = time.monotonic() + timeout
            while pending:
                done, _ = ray.wait(list(pending), timeout=max(deadline - time.monotonic(), 0))
                if not done:
                    break
                yield _reading(ray, pending.pop(done[0]), done[0])
            for name in pending.values():
                yield from_outcome(name, Outcome(None, timed_out_after=timeout))
        finally:
            if pending:
                _stop_tasks(ray, list(pending))


def _stop_tasks(ray: Any, references: list[Any]) -> None:
    # Ray aborts this process if a task is cancelled while its answer is being stored, and that
    # answer is often what wakes us to see a Ctrl-C.
    _, running = ray.wait(references, num_returns=len(references), timeout=0)
    for reference in running:
        ray.cancel(reference)
    # Leaving kills the workers, which must first have stopped their children.
    ray.wait(references, num_returns=len(references), timeout=_CONNECT_SECONDS)


def name_nodes(nodes: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """By host name, with the start of Ray's id where several share a host."""

    def host(node: dict[str, Any]) -> str:
        return str(node.get("NodeManagerHostname") or node["NodeManagerAddress"])

    # Ray remembers the nodes that it scaled down, and the earlier lives of restarted ones.
    alive = {host(node) for node in nodes if node["Alive"]}
    dead = {host(n): n for n in nodes if host(n) not in alive and not _left_on_purpose(n)}
    current = [*(node for node in nodes if node["Alive"]), *dead.values()]
    hosts = Counter(map(host, current))
    return {host(n) if hosts[host(n)] == 1 else f"{host(n)}-{n['NodeID'][:8]}": n for n in current}


def _left_on_purpose(node: dict[str, Any]) -> bool:
    # NodeDeathInfo.Reason in Ray's common.proto: AUTOSCALER_DRAIN_IDLE.
    return node.get("DeathReason") == 4


def _cause_of_death(node: dict[str, Any]) -> str:
    why = node.get("DeathReasonMessage")
    return f"Ray lists it as dead ({why})" if why else "Ray lists it as dead"


def _pinned_to(node_id: str) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {
        "num_cpus": 0,
        "max_retries": 0,
        # As the task reserves no CPU, it tests one GPU at a time.
        "runtime_env": {"env_vars": {**_KEEP_GPUS_VISIBLE, JOBS_VARIABLE: "1"}},
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False),
    }


def _task() -> Callable[[list[str], list[str]], tuple[int | None, str, str]]:
    # Ray sends a nested function whole, so it also runs on a node that lacks envmatch.
    def envmatch_snapshot(launcher: list[str], arguments: list[str]) -> tuple[int | None, str, str]:
        import subprocess
        import sys

        if not any(word.startswith("--python=") for word in arguments):
            arguments = [*arguments, f"--python={sys.executable}"]
        try:
            child = subprocess.Popen(
                [*(launcher or [sys.executable, "-m", "envmatch"]), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            return None, "", f"envmatch cannot be started there: {error}"
        try:
            while True:
                # Ray's cancellation is seen only between waits.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    stdout, stderr = child.communicate(timeout=0.5)
                    return child.returncode, stdout, stderr
        finally:
            # SIGTERM, so that envmatch stops its own probes.
            child.terminate()
            child.wait(5)

    return envmatch_snapshot


def _reading(ray: Any, name: str, reference: Any) -> NodeAnswer:
    try:
        return from_outcome(name, Outcome(*ray.get(reference)))
    except ray.exceptions.RayError as error:
        return NodeAnswer(name, reason=f"Ray's task failed: {_last_line(error)}")


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2][:500] or type(error).__name__


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    endpoint = None if address == "auto" else _endpoint(address)
    try:
        import ray
    except ImportError:
        raise InputError(
            'gathering through Ray needs the cluster\'s version of it: pip install "envmatch[ray]"'
        ) from None
    if ray.is_initialized():
        if endpoint:
            raise InputError('this process is connected to Ray already; pass "auto" to use that')
        yield ray
        return
    # Ray prints news of the cluster, such as a node's death, where our results go.
    with contextlib.redirect_stdout(sys.stderr):
        try:
            if endpoint:
                # Ray itself keeps retrying a closed port.
                socket.create_connection(endpoint, _CONNECT_SECONDS).close()
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ImportError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot connect to Ray at {address}: {_last_line(error)}") from None
        try:
            yield ray
        finally:
            ray.shutdown()


def _endpoint(address: str) -> tuple[str, int]:
    """Anything else is refused: given `local` or nothing, Ray would start a cluster."""
    with contextlib.suppress(ValueError):
        url = urlsplit(address if "://" in address else f"ray://{address}")
        if url.scheme == "ray" and url.hostname and url.port:
            return url.hostname, url.port
    raise InputError(f"{address!r} is not a Ray address: use auto, HOST:PORT or ray://HOST:PORT")
