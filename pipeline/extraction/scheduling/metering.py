"""Measures the processor time that a worker and its decoders spend on each chunk."""

import time
from contextlib import suppress
from dataclasses import replace

import psutil

from pipeline.extraction.scheduling.protocol import Advanced, Event, ProcessorTime, Send

_SECONDS_BETWEEN_LISTINGS = 3.0  # Listing the decoders goes through all of a machine's processes.


class Meter:
    """A meter passes a worker's events on, and adds the processor time to each computed chunk's."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._seconds_by_decoder: dict[psutil.Process, float] = {}
        self._list_decoders()
        self._take_decoding_seconds()  # which the command's probes have spent
        self._process_seconds = time.process_time()
        self._is_first_chunk = True

    def __call__(self, event: Event) -> None:
        """Send an event."""
        if isinstance(event, Advanced):
            if self._is_first_chunk or time.monotonic() > self._next_listing:
                self._list_decoders()
            earlier_seconds, self._process_seconds = self._process_seconds, time.process_time()
            spent = ProcessorTime(
                decoding_seconds=self._take_decoding_seconds(),
                computing_seconds=self._process_seconds - earlier_seconds,
                includes_start_up=self._is_first_chunk,
            )
            event, self._is_first_chunk = replace(event, spent=spent), False
        self._send(event)

    def _list_decoders(self) -> None:
        decoders = psutil.Process().children(recursive=True)
        self._seconds_by_decoder = {
            decoder: self._seconds_by_decoder.get(decoder, 0.0) for decoder in decoders
        }
        self._next_listing = time.monotonic() + _SECONDS_BETWEEN_LISTINGS

    def _take_decoding_seconds(self) -> float:
        """Return the processor time that the decoders have spent since the last call."""
        new_seconds = 0.0
        for decoder, earlier_seconds in self._seconds_by_decoder.items():
            with suppress(psutil.Error):  # it has ended
                times = decoder.cpu_times()
                self._seconds_by_decoder[decoder] = times.user + times.system
                new_seconds += times.user + times.system - earlier_seconds
        return new_seconds
