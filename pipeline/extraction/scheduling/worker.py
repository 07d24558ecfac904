"""Works through a job's videos, in the same way on every executor."""

import logging
import socket
from collections.abc import Mapping

from extractors.backbones.network import Network
from extractors.flow.solvers import choose_solver
from pipeline.core.errors import InputError
from pipeline.core.threads import share_cores
from pipeline.extraction.engine import Engine, concurrent_videos, load_network, nvdec_sessions
from pipeline.extraction.scheduling.protocol import Finished, Job, Send, Slot
from pipeline.extraction.scheduling.readers import Readers
from pipeline.storage.flow import FlowBudget
from pipeline.storage.workspace import Workspace
from pipeline.videos.reader import Decoders

logger = logging.getLogger(__name__)


class Worker:
    """A worker loads the networks once, and computes whatever its readers can claim.

    Raises:
        InputError: If this machine sees none of the videos, or the weights do not load.
    """

    def __init__(self, job: Job, slot: Slot, send: Send) -> None:
        if not any(source.path.exists() for source in job.sources):
            raise InputError(f"{socket.gethostname()} has no {job.sources[0].path}; mount it there")
        share_cores(slot.cores)
        self._job = job
        self._send = send
        self._device = slot.device
        self._networks: dict[str, Network] = {}
        if slot.device != "cpu":  # on a CPU they load while the first chunks are decoded
            self._load_networks()
        solver = None
        if any(recipe.flow for recipe in job.recipes):
            solver = choose_solver(slot.device, threads=slot.cores)
            logger.info(f"Flow: {solver.path}")
        # These go by the GPU memory that the networks have left free.
        self._concurrency = concurrent_videos(slot.device, slot.cores)
        self._decoders = Decoders(job.decoder, nvdec_sessions(slot.device, slot.cores))
        self._engine = Engine(
            Workspace(job.workspace),
            self._networks,
            slot.device,
            solver,
            FlowBudget(job.flow_budget_bytes),
            self._decoders.open,
        )

    def run(self) -> None:
        """Work until every video is done or has failed, here or elsewhere, and send `Finished`."""
        Readers(self._engine, self._job, self._send).run(self._concurrency, self._load_networks)
        self._send(Finished(self._remarks()))

    def _load_networks(self) -> None:
        if not self._networks:
            for recipe in self._job.recipes:
                stream, path = recipe.stream, self._job.weights_by_stream[recipe.stream]
                self._networks[stream] = load_network(stream, path, self._device, recipe.model)
            _log_networks(self._networks)

    def _remarks(self) -> list[str]:
        remarks = []
        if count := len(self._decoders.decoded_by_nvdec):
            remarks.append(f"NVDEC decoded {count} of the videos")
        if self._engine.flow_budget.exceeded and self._job.keeps_flow:
            remarks.append("The flow cache is full (--flow-cache), so some flow was not kept")
        return remarks


def _log_networks(networks: Mapping[str, Network]) -> None:
    """Say where the networks run, in what precision, and why any is not on the chosen device."""
    devices = " and ".join(sorted({network.device for network in networks.values()}))
    precisions = " and ".join(sorted({network.precision for network in networks.values()}))
    logger.info(f"Networks: on {devices}, in {precisions}")
    for stream, network in networks.items():
        if network.fault:
            logger.warning(f"{stream} runs on the CPU: {network.fault}")
