"""Leaves undecoded the pictures that are not needed, and that no needed picture depends on.

    stored:   I  P  B  b  b  P  B  b  b  P | I      A lower-case picture is no reference.
    needed:               ^  ^
    decoded:  I  P  B     b  P             | I

A blank frame takes each skipped picture's place, so the clock sees the same times as ever. What to
skip is planned from the packets' times. Whenever the decoder then does anything that the plan did
not foresee, the video is decoded in full from the last frame that was given.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import pairwise

import av

from extractors.video import timeline
from extractors.video.decoder import Video
from extractors.video.dependencies import Role, RoleReader, VideoPacket, role_reader
from extractors.video.interface import FrameSize, NeededFrames
from extractors.video.sequential import MAX_PACKETS_AHEAD, MAX_REORDER_FRAMES, TimedFrame

_MAX_GROUP_BYTES = 2**25


class _UnforeseenError(Exception):
    """The stream is damaged or irregular, so only decoding all of it is sure to be right."""


@dataclass(frozen=True)
class _Group:
    """A group holds successive packets, up to the next fresh start if that is not too far.

    Attributes:
        packets: In the order of decoding.
        roles: Each packet's.
        next_start_pts: The time stamp of the fresh start that follows at once, if one does.
    """

    packets: list[VideoPacket]
    roles: list[Role]
    next_start_pts: int | None

    def has_credible_times(self, reorder_depth: int) -> bool:
        """Tell whether the time stamps can be those of the order in which pictures come out."""
        stamps = [packet.pts for packet in self.packets if packet.pts is not None]
        if self.next_start_pts is not None:
            stamps.append(self.next_start_pts)
        if len(set(stamps)) < len(self.packets) + (self.next_start_pts is not None):
            return False
        rank_by_pts = {pts: rank for rank, pts in enumerate(sorted(stamps))}
        delays = [rank_by_pts[pts] - index for index, pts in enumerate(stamps)]
        if reorder_depth and not any(delays):  # Some programs store the order of decoding instead.
            return False
        ends_in_time = self.next_start_pts is None or delays[-1] == 0
        return ends_in_time and -reorder_depth <= min(delays) and max(delays) <= MAX_REORDER_FRAMES

    def skippable(self, grid_frame_from: Callable[[int], int], needed: NeededFrames) -> set[int]:
        """Return the time stamps of the packets that no needed frame depends on."""
        stamps = sorted(packet.pts for packet in self.packets if packet.pts is not None)
        if self.next_start_pts is not None:
            stamps.append(self.next_start_pts)
        bounds = pairwise(map(grid_frame_from, stamps))
        frames_by_pts = {pts: range(*bound) for pts, bound in zip(stamps, bounds, strict=False)}
        kept = {pts for pts, frames in frames_by_pts.items() if needed.includes_any(frames)}
        if self.next_start_pts is None:  # The video may end here, and its last frame is needed too.
            shown = [pts for pts, frames in frames_by_pts.items() if frames]
            kept.update(shown[-1:], stamps[-1:])

        skipped = set()
        references_matter = self.next_start_pts is None
        for packet, role in zip(reversed(self.packets), reversed(self.roles), strict=True):
            if packet.pts in kept or role.is_essential:
                references_matter = True
            elif packet.pts is not None and not (role.is_reference and references_matter):
                skipped.add(packet.pts)
        return skipped


def _groups(packets: Iterable["VideoPacket | None"], role_of: RoleReader) -> Iterator[_Group]:
    """Divide a stream's packets, which end with None, into groups of bounded size."""
    waiting: list[VideoPacket] = []
    roles: list[Role] = []
    size_bytes = 0
    for packet in packets:
        if packet is None:
            break
        role = role_of(packet)
        is_full = len(waiting) >= MAX_PACKETS_AHEAD or size_bytes >= _MAX_GROUP_BYTES
        if waiting and (role.is_fresh_start or is_full):
            yield _Group(waiting, roles, packet.pts if role.is_fresh_start else None)
            waiting, roles, size_bytes = [], [], 0
        waiting.append(packet)
        roles.append(role)
        size_bytes += packet.size
    if waiting:
        yield _Group(waiting, roles, None)


class SkippingVideo(Video):
    """This video gives the same needed frames as `Video`, from fewer decoded pictures.

    Damage that lies wholly inside skipped pictures may go unreported.

    Attributes:
        skipped_count: How many pictures have been skipped so far.
    """

    skipped_count = 0
    _role_of: RoleReader | None = None  # None while every picture is decoded
    _plan: Callable[[_Group], set[int]] | None = None  # None until the clock's origin is known

    def needed_frames(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames
    ) -> Iterator[tuple[range, TimedFrame]]:
        """Yield what `Video.needed_frames` does, but for the skipped pictures."""
        given: tuple[range, TimedFrame] | None = None
        starts_in_damage = needed.resume_point and needed.resume_point.damage.spreading
        if not starts_in_damage:
            self._role_of = role_reader(self._format, self._stream.codec_context)
        try:
            for given in self._unskipped_frames(fps, size, needed):
                yield given
        except _UnforeseenError:
            yield from self._all_frames_after(given, fps, size, needed)

    def _unskipped_frames(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames
    ) -> Iterator[tuple[range, TimedFrame]]:
        is_skipped = False
        for frames, timed in super().needed_frames(fps, size, needed):
            is_skipped = timed.frame.is_skipped
            if not is_skipped:
                # The first frame is held from time 0, so it says nothing of the clock.
                if self._plan is None and frames.start > 0:
                    self._start_planning(timed, fps, needed)
                yield frames, timed
            elif needed.includes_any(frames):
                raise _UnforeseenError
        if is_skipped:  # the last frame
            raise _UnforeseenError

    def _all_frames_after(
        self,
        given: tuple[range, TimedFrame] | None,
        fps: Fraction,
        size: FrameSize,
        needed: NeededFrames,
    ) -> Iterator[tuple[range, TimedFrame]]:
        """Open the file again, and decode all that follows the last frame that was given."""
        given_stop = 0
        if given is not None:
            frames, timed = given
            given_stop = frames.stop
            point = self.resume_point(frames.start, timed)
            needed = replace(needed, resume_point=point, guesses_start=False)
        self._role_of = None
        self._rewind()
        for frames, timed in super().needed_frames(fps, size, needed):
            if frames.stop > given_stop:
                yield range(max(frames.start, given_stop), frames.stop), timed

    def _start_planning(self, timed: TimedFrame, fps: Fraction, needed: NeededFrames) -> None:
        """Learn from one frame how time stamps map to the frames of the grid."""
        time_base, known_pts = self._stream.time_base, timed.frame.source.pts
        if time_base is None or known_pts is None:
            return
        origin_seconds = known_pts * time_base - timed.start_seconds

        def grid_frame_from(pts: int) -> int:
            return timeline.grid_frame_from(pts * time_base - origin_seconds, fps)

        self._plan = partial(_Group.skippable, grid_frame_from=grid_frame_from, needed=needed)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Yield the frames in the order of display, with a blank one for each that was skipped."""
        if self._role_of is None:
            yield from super()._decoded()
            return
        due: list[int] = []  # a heap of the time stamps whose frames are still to come
        blank_by_pts: dict[int, av.VideoFrame] = {}
        codec, settings = self._stream.codec_context, None
        for frame in self._decode(self._unskipped_packets(self._role_of, due, blank_by_pts)):
            # These two affect a frame's shape and length, and change when other frames are skipped.
            earlier_settings, settings = settings, (codec.sample_aspect_ratio, codec.reorder_depth)
            self._expect(not self.skipped_count or settings == earlier_settings)
            # A field may have a packet to itself, which its other half cannot do without.
            self._expect(not self._damaged_since_last_frame and not frame.interlaced_frame)
            while due and frame.pts is not None and due[0] < frame.pts:
                if blank := blank_by_pts.pop(heapq.heappop(due), None):
                    yield blank
                else:  # Only at the start or after a seek is it usual that a picture is missing.
                    self._expect(not self.skipped_count)
            self._expect(bool(due) and heapq.heappop(due) == frame.pts)
            yield frame
        self._expect(not due and not self._damaged_since_last_frame)

    def _unskipped_packets(
        self, role_of: RoleReader, due: list[int], blank_by_pts: dict[int, av.VideoFrame]
    ) -> Iterator["VideoPacket | None"]:
        """Yield the packets to decode and then None, and note which frames are due or blank."""
        for group in _groups(self._packets(), role_of):
            # An edit list hides some pictures, which are decoded only for others to refer to.
            shown = [packet for packet in group.packets if not packet.is_discard]
            for packet in shown:
                if packet.pts is not None:
                    heapq.heappush(due, packet.pts)
            reorder_depth = self._stream.codec_context.reorder_depth
            may_skip = len(shown) == len(group.packets) and group.has_credible_times(reorder_depth)
            skipped: set[int] | None = None
            for packet in group.packets:
                if may_skip and skipped is None and self._plan:
                    skipped = self._plan(group)
                if skipped and packet.pts in skipped:
                    blank = blank_by_pts[packet.pts] = av.VideoFrame()
                    blank.pts, blank.duration = packet.pts, packet.duration or 0
                    self.skipped_count += 1
                else:
                    self._check()  # Decoding a whole group can take longer than a hang is allowed.
                    yield packet
        yield None

    @staticmethod
    def _expect(is_as_planned: bool) -> None:
        if not is_as_planned:
            raise _UnforeseenError
