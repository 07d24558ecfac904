"""Runs workers on this machine: in the command's own process, or each in a child process.

A worker's process, a Ray actor's too, begins in `work`. Its job arrives pickled and its modules are
imported late, because a folder named `extractors` in the working directory must not be taken for
our package.
"""

import logging
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.process import BaseProcess

from joblib import cpu_count
from joblib.externals.loky.backend.process import LokyProcess
from joblib.externals.loky.backend.utils import kill_process_tree

from pipeline.core.devices import GpuError, resolve_device, visible_gpus
from pipeline.core.errors import InputError
from pipeline.core.garbage import skip_needless_collections
from pipeline.core.namespaces import use_our_own_packages
from pipeline.core.nvidia import describe_gpu_error, is_gpu_error
from pipeline.core.wording import counted
from pipeline.extraction.scheduling.metering import Meter
from pipeline.extraction.scheduling.protocol import (
    CORES_PER_WORKER,
    POLL_SECONDS,
    Event,
    Executor,
    Finished,
    Job,
    Logged,
    Send,
    Slot,
    Stopped,
)

logger = logging.getLogger(__name__)

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_PARENT_CHECK_SECONDS = 0.2


def local_executor(device: str, workers: int | None, most_workers: int) -> Executor:
    """Choose how this machine works: by default with a worker for each GPU, or each few cores.

    Args:
        device: "cpu", "cuda" or "mps".
        workers: How many workers there are to be, if not the default.
        most_workers: How many the videos have work for.
    """
    cores = int(cpu_count())
    gpus = visible_gpus() if device == "cuda" else []
    default_count = cores // CORES_PER_WORKER if device == "cpu" else len(gpus)
    count = min(workers or default_count, most_workers)
    if count <= 1:
        return ThreadExecutor(Slot(device, cores))
    return ProcessExecutor(device, count, max(cores // count, 1), gpus)


class ThreadExecutor(Executor):
    """This executor runs one worker on the threads of the command's own process.

    The worker computes in the thread that calls `deliver`, so that Ctrl-C stops it at once. Its
    log and its errors reach the caller directly.
    """

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def slots(self) -> list[Slot]:
        """List the one slot, which is the whole machine."""
        return [self._slot]

    def start(self, slot: Slot, job: Job) -> None:
        """Keep the job for `deliver`."""
        self._job = job

    def deliver(self, on_event: Callable[[Slot, Event], None]) -> None:
        """Do the whole job, passing on each event as it happens."""
        _run_worker(self._job, self._slot, lambda event: on_event(self._slot, event))


class ProcessExecutor(Executor):
    """This executor runs each worker in a child process, which sends events through a pipe.

    Args:
        device: What the workers compute on.
        count: The number of workers.
        cores: The cores of each worker.
        gpus: The GPUs to deal out to the workers, as CUDA_VISIBLE_DEVICES names them.
    """

    def __init__(self, device: str, count: int, cores: int, gpus: list[str]) -> None:
        self._gpu_by_slot: dict[Slot, str | None] = {}
        for index in range(count):
            gpu = gpus[index % len(gpus)] if gpus else None
            name = "a worker" if gpu is None else f"the worker on GPU {gpu}"
            self._gpu_by_slot[Slot(device, cores, index, name=name)] = gpu
        self._workers: dict[Connection, tuple[Slot, BaseProcess]] = {}

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as stack:  # which kills them all, even if a second Ctrl-C comes between
            for connection in self._workers:
                stack.callback(self._kill, connection)

    def slots(self) -> list[Slot]:
        """List the slots, which never change."""
        return list(self._gpu_by_slot)

    def environment(self, slot: Slot) -> dict[str, str]:
        """Return the variables that keep a worker to its one GPU, and to its share of the cores."""
        variables = dict.fromkeys(_THREAD_VARIABLES, str(slot.cores))
        if (gpu := self._gpu_by_slot[slot]) is not None:
            variables["CUDA_VISIBLE_DEVICES"] = gpu
        return variables

    def start(self, slot: Slot, job: Job) -> None:
        """Start a worker's process, and send it the job."""
        if slot.index == 0:
            count, cores = len(self._gpu_by_slot), counted(slot.cores, "core")
            logger.info(f"{count} workers on {slot.device}, with {cores} each")
        connection, childs_end = Pipe()
        # Unlike multiprocessing, loky sets a child's environment, and runs no script's top level.
        process = LokyProcess(
            target=serve_parent, args=(childs_end, os.getpid()), env=self.environment(slot)
        )
        with childs_end:  # once that is closed here, the child's death ends the pipe
            process.start()
        self._workers[connection] = slot, process
        with suppress(ConnectionError):  # `deliver` reports that it has died
            connection.send_bytes(pickle.dumps((job, slot)))

    def deliver(self, on_event: Callable[[Slot, Event], None]) -> None:
        """Wait a moment for events, and pass on all that have arrived."""
        wait(self._workers, POLL_SECONDS)
        for connection, (slot, _) in list(self._workers.items()):
            while connection in self._workers and connection.poll():
                try:
                    event = connection.recv()
                except (EOFError, OSError):
                    event = Stopped()
                if isinstance(event, Finished | Stopped):
                    self._kill(connection)  # which frees its GPU's memory
                on_event(slot, event)

    def _kill(self, connection: Connection) -> None:
        _, process = self._workers.pop(connection)
        kill_process_tree(process)
        connection.close()


def serve_parent(connection: Connection, parent_pid: int) -> None:
    """Work as a local child process, which leaves Ctrl-C to the command and ends with it."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    # While the command is stuck, as on a frozen terminal, events queue up and the work goes on.
    with ThreadPoolExecutor(1, thread_name_prefix="send") as sender:
        work(connection.recv_bytes(), lambda event: sender.submit(connection.send, event))


def work(assignment: bytes, send: Send) -> None:
    """Run a worker to its end, and send its log and any error as events too.

    Args:
        assignment: A pickled pair of a `Job` and a `Slot`.
        send: Passes an event to the command. It is called from several threads.
    """
    use_our_own_packages()
    skip_needless_collections()
    top_logger = logging.getLogger("pipeline")
    top_logger.handlers, top_logger.propagate = [_LogForwarder(send)], False
    top_logger.setLevel(logging.DEBUG)  # the command's own logger chooses what is shown
    try:
        _work_on_checked_device(assignment, send)
    except (InputError, OSError, MemoryError) as error:
        send(Stopped(error))
    except Exception:  # a fault of ours, which may not survive pickling, so its text is sent
        send(Stopped(RuntimeError(f"a worker failed:\n{traceback.format_exc()}")))


def _work_on_checked_device(assignment: bytes, send: Send) -> None:
    """Run the worker. A fault of its GPU becomes a GpuError, which concerns no other worker."""
    from extractors.device.batching import is_out_of_memory

    job, slot = pickle.loads(assignment)
    try:
        resolve_device(slot.device)  # tries the GPU that this process sees
        _run_worker(job, slot, send)
    except RuntimeError as error:
        if slot.device == "cuda" and is_gpu_error(error):
            raise GpuError(describe_gpu_error(error)) from error
        if not is_out_of_memory(error):
            raise
        send(Stopped(error))


def _run_worker(job: Job, slot: Slot, send: Send) -> None:
    from pipeline.extraction.scheduling.worker import Worker

    Worker(job, slot, Meter(send) if slot.device == "cpu" else send).run()


class _LogForwarder(logging.Handler):
    """This handler turns each log record into an event."""

    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Logged(record.name, record.levelno, record.getMessage()))
