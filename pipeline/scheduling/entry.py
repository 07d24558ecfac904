"""Where a worker's process begins. It imports nothing until our packages are the ones found."""

import os
import pickle
import signal
import threading
import time

from pipeline.errors import InputError
from pipeline.namespaces import use_our_own_packages


def follow(parent_pid: int) -> None:
    """Leave Ctrl-C to the command, and end when that does, however it dies."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class Resident:
    """A worker in a process of its own, from a pickled job and seat."""

    def __init__(self, assignment: bytes) -> None:
        use_our_own_packages()
        self._assignment = assignment

    def arrive(self) -> None:
        """Shows a caller on another machine that it has started."""

    def work(self) -> list[str] | Exception:
        """Its remarks, or what stopped it, to be raised as it is by the command."""
        from extractors.device.batching import is_out_of_memory
        from pipeline.scheduling.worker import Worker

        try:
            worker = Worker(*pickle.loads(self._assignment))
            return worker.notes + worker.extract()
        except (InputError, OSError) as error:
            return error
        except RuntimeError as error:
            if is_out_of_memory(error):
                return error
            raise


def work(assignment: bytes) -> list[str] | Exception:
    return Resident(assignment).work()
