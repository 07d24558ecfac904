"""Tells from a packet's headers which other pictures may depend on it.

H.264 and HEVC divide a packet into NAL units (section 7.4 of ITU-T H.264 and of H.265). In MP4 and
Matroska each unit comes after its length, and its first bytes give its type.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import av

VideoPacket: TypeAlias = "av.Packet[av.VideoStream]"

_FORMATS_WITH_TIMES = ("mov", "matroska")  # whose packets state when their pictures are shown
_INTRA_CODECS = ("mjpeg", "prores", "dnxhd")


@dataclass(frozen=True)
class Role:
    """A role says what depends on a packet.

    Attributes:
        is_reference: Later pictures may be predicted from its picture.
        is_fresh_start: No picture from this one on is predicted from an earlier one.
        is_essential: It has to be decoded, since it sets parameters or is not understood.
    """

    is_reference: bool = False
    is_fresh_start: bool = False
    is_essential: bool = False


RoleReader = Callable[[VideoPacket], Role]

_DISPOSABLE = Role()
_REFERENCE = Role(is_reference=True)
_IDR = Role(is_reference=True, is_fresh_start=True)  # an "instantaneous decoding refresh"
_ESSENTIAL = Role(is_reference=True, is_essential=True)


def role_reader(container_format: str, codec: av.VideoCodecContext) -> RoleReader | None:
    """Return a function that gives a packet's role, or None if this stream's cannot be known."""
    name, settings = codec.codec.canonical_name, codec.extradata or b""
    if name in _INTRA_CODECS and container_format in (*_FORMATS_WITH_TIMES, "avi"):
        return lambda _: Role(is_fresh_start=True)
    # The settings are a decoder configuration record of ISO/IEC 14496-15, if their version is 1.
    if container_format not in _FORMATS_WITH_TIMES or not settings.startswith(b"\1"):
        return None
    if name == "h264" and len(settings) > 4:
        return partial(_packet_role, _h264_unit_role, (settings[4] & 3) + 1)
    if name == "hevc" and len(settings) > 21:
        unit_role = partial(_hevc_unit_role, temporal_layers=settings[21] >> 3 & 7)
        return partial(_packet_role, unit_role, (settings[21] & 3) + 1)
    return None


def _packet_role(
    unit_role: Callable[[memoryview], Role | None], length_bytes: int, packet: VideoPacket
) -> Role:
    """Combine the roles of a packet's units, of which only comments and padding have none."""
    try:
        roles = [role for unit in _units(packet, length_bytes) if (role := unit_role(unit))]
    except ValueError:
        return _ESSENTIAL
    if not roles or packet.has_sidedata("new_extradata"):
        roles.append(_ESSENTIAL)
    return Role(
        is_reference=any(role.is_reference for role in roles),
        is_fresh_start=any(role.is_fresh_start for role in roles),
        is_essential=any(role.is_essential for role in roles),
    )


def _units(packet: VideoPacket, length_bytes: int) -> Iterator[memoryview]:
    """Yield a packet's units, and raise `ValueError` if their lengths or first bits are wrong."""
    rest = memoryview(packet)
    while rest:
        length = int.from_bytes(rest[:length_bytes])
        unit, rest = rest[length_bytes:][:length], rest[length_bytes + length :]
        if len(unit) < max(length, 2) or unit[0] & 0x80:
            raise ValueError("not a NAL unit")
        yield unit


def _h264_unit_role(unit: memoryview) -> Role | None:
    unit_type, reference_priority = unit[0] & 0x1F, unit[0] >> 5
    if unit_type == 1:  # a slice of an ordinary picture
        return _REFERENCE if reference_priority else _DISPOSABLE
    if unit_type == 5:
        return _IDR
    return None if unit_type in (6, 9, 12) else _ESSENTIAL  # a comment, a delimiter or padding


def _hevc_unit_role(unit: memoryview, temporal_layers: int) -> Role | None:
    unit_type, temporal_layer = unit[0] >> 1, unit[1] & 7  # The layers count from 1.
    if unit_type in (19, 20):
        return _IDR
    if unit_type <= 9 or unit_type == 21:  # a slice of an ordinary picture, or of an open key frame
        # A picture of an even type is no reference in its own layer, but may be in a higher one.
        is_disposable = unit_type % 2 == 0 and temporal_layer == temporal_layers
        return _DISPOSABLE if is_disposable else _REFERENCE
    return None if unit_type in (35, 38, 39, 40) else _ESSENTIAL  # a delimiter, padding or comment
