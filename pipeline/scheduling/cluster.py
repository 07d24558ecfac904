"""Workers as Ray actors, on every node that the cluster has or gains. All share the folders."""

import functools
import logging
import os
import pickle
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from pipeline.console import counted, say
from pipeline.errors import InputError
from pipeline.scheduling.entry import Resident
from pipeline.scheduling.processes import CORES_PER_WORKER, POLL_SECONDS
from pipeline.scheduling.worker import Job, Seat

_DEATHS_PER_SEAT = 3
_PATIENCE_SECONDS = 20

Place = tuple[str, int]  # a node, and a seat's number on it


@contextmanager
def connected(address: str) -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise InputError('--ray needs Ray; run pip install "untrimmed[ray]"') from error
    if ray.is_initialized():  # the caller's own connection
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}; check `ray status`") from error
    with redirect_stdout(sys.stderr):  # where Ray tells of a lost node, also as it shuts down
        try:
            yield ray
        finally:
            ray.shutdown()


def _seats(ray: Any, device: str) -> dict[Place, tuple[str, int]]:
    """The device and the cores of each. `auto` takes only GPUs, if the cluster has any."""
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    on_gpus = device == "cuda" or (device == "auto" and any(n.get("GPU") for n in nodes.values()))
    seats: dict[Place, tuple[str, int]] = {}
    for node, resources in nodes.items():
        cores = int(resources.get("CPU", 0))
        count = (
            int(resources.get("GPU", 0)) if on_gpus else max(cores // CORES_PER_WORKER, cores > 0)
        )
        seats |= {(node, n): ("cuda" if on_gpus else "cpu", cores // count) for n in range(count)}
    return seats


def _first_seats(ray: Any, address: str, device: str) -> dict[Place, tuple[str, int]]:
    if not (seats := _seats(ray, device)):
        raise InputError(f"the cluster at {address} has no node for --device {device}")
    return seats


def capacity(address: str, device: str, videos: int) -> tuple[str, int]:
    """The device that would do the work, and the GPUs or cores that so many videos can use."""
    with connected(address) as ray:
        kinds, cores = zip(*[*_first_seats(ray, address, device).values()][:videos], strict=True)
    return kinds[0], len(kinds) if kinds[0] == "cuda" else sum(cores)


def on_ray(
    job: Job, address: str, device: str, flow_bytes: int, look: Callable[[], None]
) -> list[str]:
    """The first actor to return has seen every video settled, a lost node's included."""
    with connected(address) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        actors: dict[Any, tuple[Place, Any]] = {}  # by the call that each is making
        arrivals: list[Any] = []  # each is answered once its actor has its cores
        deaths, once = Counter[Place](), functools.cache(say)
        due = time.monotonic() + _PATIENCE_SECONDS
        first = _first_seats(ray, address, device)
        say(f"On Ray: {counted(len(first), 'worker')}")
        device = next(iter(first.values()))[0]
        shares = [flow_bytes // len(first)] * len(first)  # a later worker keeps no flow
        try:
            while True:
                taken = {place for place, _ in actors.values()}
                for place, (kind, cores) in _seats(ray, device).items():
                    if place not in taken and deaths[place] < _DEATHS_PER_SEAT:
                        seat = Seat(kind, max(cores, 1), shares.pop() if shares else 0)
                        there = NodeAffinitySchedulingStrategy(place[0], soft=False)
                        reserved = {"num_cpus": cores, "num_gpus": int(kind == "cuda")}
                        maker = ray.remote(Resident).options(scheduling_strategy=there, **reserved)
                        actor = maker.remote(pickle.dumps((job, seat)))
                        arrivals.append(actor.arrive.remote())
                        actors[actor.work.remote()] = place, actor
                if not actors and _seats(ray, device):
                    raise InputError("every Ray worker died; see its logs, and run again")
                if not actors:
                    once("The cluster has lost its last node; waiting for another")
                    time.sleep(POLL_SECONDS)
                    continue
                done, _ = ray.wait(list(actors), timeout=POLL_SECONDS)
                look()
                if time.monotonic() > due and not ray.wait(arrivals, timeout=0)[0]:
                    once("No worker has started; waiting for what other jobs hold: `ray status`")
                for call in done:
                    try:
                        outcome = ray.get(call)
                    except (
                        ray.exceptions.RayActorError,
                        ray.exceptions.ActorUnschedulableError,
                        ray.exceptions.OutOfMemoryError,
                    ):
                        deaths[actors.pop(call)[0]] += 1
                        say("A Ray worker was lost; the others take over its videos")
                        continue
                    if isinstance(outcome, Exception):
                        raise outcome
                    return list(outcome)
        finally:
            for _, actor in actors.values():
                ray.kill(actor)
