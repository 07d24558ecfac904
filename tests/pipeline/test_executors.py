"""Tests the loop that supervises workers, on an executor that plays back a script of events."""

import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pipeline.core.devices import GpuError
from pipeline.core.errors import InputError
from pipeline.extraction.scheduling import executors, run_job
from pipeline.extraction.scheduling.executors import ProcessExecutor, local_executor
from pipeline.extraction.scheduling.protocol import (
    Advanced,
    Finished,
    Job,
    Logged,
    Settled,
    Slot,
    Stopped,
    Waiting,
)

FIRST, SECOND, THIRD = (Slot("cuda", 4, index, name=f"GPU {index}") for index in range(3))
JOB = Job("id", Path("workspace"), [], [], {}, "pyav", flow_budget_bytes=100)


class ScriptedExecutor:
    """Each step of its script is a slot with an event, or a list of the slots from then on."""

    starts_per_slot = 2

    def __init__(self, slots, script):
        self._slots, self._script = slots, iter(script)
        self.started, self.flow_budgets, self.is_closed = [], [], False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.is_closed = True

    def slots(self):
        return self._slots

    def start(self, slot, job):
        self.started.append(slot)
        self.flow_budgets.append(job.flow_budget_bytes)

    def deliver(self, on_event):
        step = next(self._script)
        if isinstance(step, list):
            self._slots = step
        else:
            on_event(*step)


def run(slots, *script):
    executor = ScriptedExecutor(slots, script)
    run_job(executor, JOB, lambda event: None)
    return executor


def test_progress_is_passed_on_and_the_first_worker_to_finish_gives_the_remarks():
    progress, heard = [Advanced("a.mp4", 10), Settled("a.mp4")], []
    script = [(FIRST, event) for event in progress] + [(SECOND, Finished(["a remark"]))]
    assert run_job(ScriptedExecutor([FIRST, SECOND], script), JOB, heard.append) == ["a remark"]
    assert heard == progress


def test_a_dead_worker_is_replaced_only_so_often():
    executor = run([FIRST, SECOND], (FIRST, Stopped()), (FIRST, Stopped()), (SECOND, Finished()))
    assert executor.started == [FIRST, SECOND, FIRST]


def test_a_gpu_that_failed_is_named_and_gets_no_new_worker(capsys):
    executor = run([FIRST, SECOND], (FIRST, Stopped(GpuError("it is full"))), (SECOND, Finished()))
    assert executor.started == [FIRST, SECOND]
    assert "Going on without GPU 0: it is full" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "reason"),
    [([Stopped(), Stopped()], "every worker died"), ([Stopped(GpuError("it is full"))], "is full")],
)
def test_it_stops_with_the_reason_once_no_worker_is_left(script, reason):
    with pytest.raises(InputError, match=reason):
        run([FIRST], *((FIRST, event) for event in script))


def test_a_full_disk_in_one_worker_stops_them_all():
    executor = ScriptedExecutor([FIRST, SECOND], [(FIRST, Stopped(OSError("the disk is full")))])
    with pytest.raises(OSError, match="the disk is full"):
        run_job(executor, JOB, lambda event: None)
    assert executor.is_closed


def test_a_cluster_with_no_node_left_waits_for_another(capsys):
    executor = run([FIRST], [], (FIRST, Stopped()), [SECOND], (SECOND, Finished()))
    assert executor.started == [FIRST, SECOND]
    assert capsys.readouterr().err.count("waiting for another") == 1


def test_the_workers_together_keep_to_the_flow_budget():
    executor = run([FIRST, SECOND], [FIRST, SECOND, THIRD], (THIRD, Finished()))
    assert executor.flow_budgets == [50, 50, 0]


def test_what_workers_log_reaches_the_commands_log_once_and_at_its_level(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pipeline"), "handlers", [caplog.handler])
    event = Logged("pipeline.extraction.engine", logging.WARNING, "50%s done")
    run([FIRST, SECOND], (FIRST, event), (SECOND, event), (FIRST, Finished()))
    assert caplog.record_tuples == [("pipeline.extraction.engine", logging.WARNING, "50%s done")]


@pytest.mark.parametrize(("slots", "is_blamed"), [([FIRST], True), ([FIRST, SECOND], False)])
def test_only_a_lone_worker_blames_its_wait_on_another_command(slots, is_blamed, capsys):
    run(slots, (FIRST, Waiting()), (FIRST, Finished()))
    assert ("another command has claimed" in capsys.readouterr().err) == is_blamed


@pytest.mark.parametrize(
    ("cores", "workers", "video_count", "cores_by_worker"),
    [(4, None, 9, [4]), (32, None, 9, [8] * 4), (32, None, 2, [16] * 2), (2, 3, 9, [1] * 3)],
)
def test_local_workers_divide_the_cores(cores, workers, video_count, cores_by_worker, monkeypatch):
    monkeypatch.setattr(executors, "cpu_count", lambda: cores)
    slots = local_executor("cpu", workers, video_count).slots()
    assert [slot.cores for slot in slots] == cores_by_worker


def test_each_local_worker_gets_one_gpu_and_its_share_of_threads(monkeypatch):
    monkeypatch.setattr(executors, "cpu_count", lambda: 8)
    monkeypatch.setattr(executors, "visible_gpus", lambda: ["3", "GPU-a"])
    executor = local_executor("cuda", None, 9)
    environments = [executor.environment(slot) for slot in executor.slots()]
    assert [variables["CUDA_VISIBLE_DEVICES"] for variables in environments] == ["3", "GPU-a"]
    assert [variables["OMP_NUM_THREADS"] for variables in environments] == ["4", "4"]


def test_the_death_of_a_local_process_is_noticed(monkeypatch):
    monkeypatch.setattr(executors, "serve_parent", lambda *_: os._exit(1))
    with pytest.raises(InputError, match="every worker died"):
        run_job(ProcessExecutor("cpu", 2, 1, []), JOB, lambda event: None)


def test_a_worker_goes_on_while_the_command_takes_no_events(monkeypatch):
    """The command may be stuck for hours, on a terminal that is frozen or a pager that is full."""
    serve_parent, done = executors.serve_parent, Path("done").absolute()

    def work(assignment, send):
        for second in range(5000):
            send(Advanced("a.mp4", second))
        done.touch()
        send(Finished())

    def serve(*arguments):
        serve_parent.__globals__["work"] = work
        serve_parent(*arguments)

    monkeypatch.setattr(executors, "serve_parent", serve)
    heard, deadline = [], time.monotonic() + 30

    def stuck(event):
        while not done.exists():
            assert time.monotonic() < deadline, "the worker waits for the command"
            time.sleep(0.01)
        heard.append(event.computed_seconds)

    run_job(ProcessExecutor("cpu", 1, 1, []), JOB, stuck)
    assert heard == list(range(5000))


def test_a_second_ctrl_c_during_the_stop_leaves_no_worker(monkeypatch):
    workers, kill = [], executors.kill_process_tree

    def kill_and_be_interrupted(process):
        kill(process)
        raise KeyboardInterrupt

    def serve(connection, parent_pid):
        connection.send(Advanced("a.mp4", os.getpid()))
        time.sleep(30)

    def interrupt_once_both_work(event):
        workers.append(event.computed_seconds)
        if len(workers) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(executors, "kill_process_tree", kill_and_be_interrupted)
    monkeypatch.setattr(executors, "serve_parent", serve)
    with pytest.raises(KeyboardInterrupt):
        run_job(ProcessExecutor("cpu", 2, 1, []), JOB, interrupt_once_both_work)
    assert list(filter(psutil.pid_exists, workers)) == []


def test_a_workers_process_begins_without_importing_the_extractors():
    script = "import sys, pipeline.extraction.scheduling.cluster; print(*sys.modules)"
    assert b"extractors" not in subprocess.check_output([sys.executable, "-c", script]).split()
