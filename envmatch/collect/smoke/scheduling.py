"""Running tests side by side, as far as there is room."""

import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from envmatch.collect.smoke.room import room_on_gpu
from envmatch.model.snapshot import Gpu, SmokeResult
from envmatch.support.process import kill_children
from envmatch.support.signals import stop_signals_postponed

# An endless wait misses Ctrl-C on Windows, and elsewhere if another thread receives the signal.
_PULSE_SECONDS = 0.2


class Job(Struct, frozen=True):
    run: Callable[[], SmokeResult]
    gpu: Gpu | None = None
    """The GPU that its process can see."""


def run_side_by_side(
    jobs: Sequence[Job], most: int, finished: Callable[[SmokeResult], None]
) -> list[SmokeResult]:
    """Return the results in the order of the jobs. `finished` gets each one as it comes."""
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    waiting = dict(enumerate(jobs))
    running: dict[Future[SmokeResult], int] = {}
    results: dict[int, SmokeResult] = {}
    with ThreadPoolExecutor(most) as pool:
        try:
            while waiting or running:
                for place, job in list(waiting.items()):
                    if len(running) < most and _fits(job, [jobs[n] for n in running.values()]):
                        with stop_signals_postponed():
                            running[pool.submit(waiting.pop(place).run)] = place
                for future in wait(running, _PULSE_SECONDS, FIRST_COMPLETED).done:
                    results[running.pop(future)] = result = future.result()
                    finished(result)
        finally:
            # After Ctrl-C, a thread may still be in the middle of starting its child.
            while not all(future.done() for future in running):
                kill_children()
                time.sleep(0.02)
    return [results[place] for place in range(len(jobs))]


def _fits(job: Job, running: Sequence[Job]) -> bool:
    return job.gpu is None or sum(other.gpu is job.gpu for other in running) < room_on_gpu(job.gpu)
