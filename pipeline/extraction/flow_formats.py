"""Writes flow as a colour-wheel video, as HDF5 or as denseflow's JPEGs, by checked options.

Each is written a chunk at a time, and appears only once it is whole.
"""

import logging
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from extractors.flow.colour import colour_wheel, draw_key
from extractors.flow.settings import TVL1Settings
from extractors.video.encoder import encoding
from extractors.video.interface import MAX_FLOW_SIDE_PX, DenseflowResize
from extractors.video.pixels import Pixels
from pipeline.core.errors import InputError
from pipeline.core.grid import Rate, Seconds
from pipeline.core.wording import counted
from pipeline.storage.files import replacing
from pipeline.storage.hdf5 import pack, writing_h5
from pipeline.storage.outputs import Outputs, content_sha256, flow_outputs, kept_path

logger = logging.getLogger(__name__)

FlowFormat = Literal["video", "hdf5", "jpeg"]

FORMAT_BY_SUFFIX: dict[str, FlowFormat] = {".mp4": "video", ".h5": "hdf5", ".hdf5": "hdf5"}
SUFFIX_BY_FORMAT: dict[FlowFormat, str] = {"video": ".flow.mp4", "hdf5": ".flow.h5", "jpeg": ""}

_DEFAULT_BOUND_PX = 20.0  # TSN's and I3D's
_TIMES_PER_H5_CHUNK = 256
_UNFINISHED = ".flow-unfinished"  # this file lies in a folder while its JPEGs are being exchanged

_SidePx = Annotated[int, Field(ge=0, le=MAX_FLOW_SIDE_PX)]  # 0 means not given, as in denseflow


class FlowOptions(BaseModel):
    """These are the checked options of `pipeline flow`, under the command's names for them."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: FlowFormat
    bound: Annotated[float, Field(ge=0.01, le=MAX_FLOW_SIDE_PX)] | None  # in pixels
    new_short: _SidePx
    new_width: _SidePx
    new_height: _SidePx
    fps: Annotated[Rate, Field(le=240)] | None  # None takes every stored frame
    source_fps: Rate | None  # of raw streams that state none
    frames: bool  # whether the frames are written beside the JPEGs of flow
    first_number: Literal[0, 1]  # of the JPEGs

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if self.new_short and (self.new_width or self.new_height):
            raise InputError("give --new-short, or --new-width and --new-height, but not both")
        if self.format != "jpeg" and (self.frames or self.first_number):
            raise InputError("--frames and --first-number are for JPEGs; add --format jpeg")
        return self

    @property
    def stored_bound_px(self) -> float | None:
        """The bound at which fields are quantised to 8 bits, or None if they stay in pixels."""
        if self.format == "jpeg":
            return self.bound or _DEFAULT_BOUND_PX
        return self.bound if self.format == "hdf5" else None

    @property
    def size(self) -> DenseflowResize:
        """How the frames are scaled before their flow is solved."""
        return DenseflowResize(self.new_short, self.new_width, self.new_height)


def choose_format(given: str | None, out: Path | None) -> str:
    """Return the format that is given, or that `out` implies: JPEGs if it is a folder.

    Raises:
        InputError: If the two disagree, or `out` has an unknown extension and none is given.
    """
    if out is None:
        return given or "video"
    if out.is_dir() or not out.suffix:
        return given or "jpeg"
    implied = FORMAT_BY_SUFFIX.get(out.suffix.lower())
    if implied and given not in (None, implied):
        raise InputError(f"--out {out} does not suit --format {given}; drop one of them")
    if chosen := implied or given:
        return chosen
    raise InputError(f"--out {out} should end in .mp4 or .h5; for a folder, add --format")


@dataclass(frozen=True)
class FlowChunk:
    """A flow chunk holds N successive fields, and the N + 1 frames that they run between."""

    first_pair: int  # the number of its first field, and so of its first frame
    fields: NDArray[Any]  # (N, 2, H, W): quantised at the options' stored bound, or in pixels
    times: Seconds  # (N + 1,): when each frame starts
    frames: list[Pixels]  # RGB; empty unless they were asked for


Write = Callable[[FlowChunk], None]


def has_output(target: Path, options: FlowOptions) -> bool:
    """Tell whether writing to `target` would replace finished output, or any other file."""
    if options.format == "jpeg" and target.is_dir():
        return bool(_jpegs_in(target, options)) and not (target / _UNFINISHED).exists()
    return target.exists()


@contextmanager
def writing_flow(
    target: Path, options: FlowOptions, shape: tuple[int, int], outputs: Outputs
) -> Iterator[Write]:
    """Open one video's output, and give the function that writes each of its chunks in turn.

    Args:
        target: The file, or the folder of JPEGs. It changes only if the block ends without error.
        options: What to write.
        shape: The height and width of the fields.
        outputs: The record of the folder that `target` lies in.
    """
    if options.format == "jpeg":
        with _writing_jpegs(target, options) as write:
            yield write
    else:
        writing_file = _writing_video if options.format == "video" else _writing_hdf5
        with outputs.placing(target) as scratch, writing_file(scratch, options, shape) as write:
            yield write


@contextmanager
def _writing_video(path: Path, options: FlowOptions, shape: tuple[int, int]) -> Iterator[Write]:
    """Write the flow as colours, in H.264 that any player takes, on the source's clock."""
    with replacing(path) as file, encoding(file, shape) as encoder:

        def write(chunk: FlowChunk) -> None:
            for field, times in zip(chunk.fields, pairwise(chunk.times.tolist()), strict=True):
                rgb = colour_wheel(field, options.bound or _DEFAULT_BOUND_PX)
                draw_key(rgb)
                encoder.show(rgb, *times)

        yield write


@contextmanager
def _writing_hdf5(path: Path, options: FlowOptions, shape: tuple[int, int]) -> Iterator[Write]:
    """Write the datasets `values` (N, 2, H, W) and `times` (N, 2), in seconds."""
    bound_px, field_shape = options.stored_bound_px, (2, *shape)
    attributes = {"tvl1": TVL1Settings().model_dump_json(), "bound_px": bound_px}
    with writing_h5(path, **{name: value for name, value in attributes.items() if value}) as h5:
        values = h5.create_dataset(
            "values",
            (0, *field_shape),
            "u1" if bound_px else "f4",
            maxshape=(None, *field_shape),
            chunks=(1, *field_shape),
            compression="gzip" if bound_px else None,  # floats hardly shrink
        )
        times = h5.create_dataset(
            "times", (0, 2), "f8", maxshape=(None, 2), chunks=(_TIMES_PER_H5_CHUNK, 2)
        )

        def write(chunk: FlowChunk) -> None:
            for dataset in (values, times):
                dataset.resize(chunk.first_pair + len(chunk.fields), axis=0)
            times[chunk.first_pair :] = np.stack([chunk.times[:-1], chunk.times[1:]], axis=1)
            packed = pack(chunk.fields) if bound_px else map(np.ndarray.tobytes, chunk.fields)
            for index, content in enumerate(packed, chunk.first_pair):
                values.id.write_direct_chunk((index, 0, 0, 0), content)

        yield write


@contextmanager
def _writing_jpegs(folder: Path, options: FlowOptions) -> Iterator[Write]:
    """Write JPEGs with denseflow's names and quality. Whatever else the folder holds stays."""
    # A folder that is there may be a link to another disk, and a rename stays on one.
    scratch = (folder if folder.is_dir() else folder.parent) / f".{uuid.uuid4().hex}.tmp"
    scratch.mkdir(parents=True)

    def save(kind: str, index: int, image: NDArray[Any]) -> None:
        name = f"{kind}_{index + options.first_number:05d}.jpg"
        (scratch / name).write_bytes(cv2.imencode(".jpg", image)[1].tobytes())

    def write(chunk: FlowChunk) -> None:
        for index, (x, y) in enumerate(chunk.fields, chunk.first_pair):
            save("flow_x", index, x)
            save("flow_y", index, y)
        for index, rgb in enumerate(chunk.frames, chunk.first_pair):
            save("img", index, rgb[..., ::-1])

    try:
        yield write
        _install_jpegs(scratch, folder, options)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _install_jpegs(scratch: Path, folder: Path, options: FlowOptions) -> None:
    """Put finished JPEGs in the place of earlier ones, keeping any that may be a user's."""
    # Data loaders count the files in such a folder, so its record lies beside it.
    outputs = flow_outputs(folder)
    new_by_target = {folder / new.name: new for new in _jpegs_in(scratch, options)}
    with outputs.job("flow"):
        if not folder.exists():
            for target, new in new_by_target.items():
                outputs.announce(new, target)
            scratch.rename(folder)
            return
        (folder / _UNFINISHED).touch()
        earlier = _jpegs_in(folder, options)
        _keep_users_jpegs(earlier, new_by_target, outputs, folder)
        for target, new in new_by_target.items():
            outputs.move_in(new, target)
        for path in set(earlier) - new_by_target.keys():
            outputs.remove(path)
        (folder / _UNFINISHED).unlink()
    frame_count, field_count = len(list(folder.glob("img_*.jpg"))), len(new_by_target) // 2
    if not options.frames and frame_count not in (0, field_count, field_count + 1):
        logger.warning(
            f"The {frame_count} img_ JPEGs in {folder} do not fit this flow; --frames replaces them"
        )


def _keep_users_jpegs(
    earlier: Sequence[Path], new_by_target: Mapping[Path, Path], outputs: Outputs, folder: Path
) -> None:
    """Move the earlier JPEGs that were edited, or that we did not write, into a new subfolder."""
    kept = []
    for path in earlier:
        new_sha256 = content_sha256(new_by_target[path]) if path in new_by_target else ""
        if outputs.would_lose(path, new_sha256):
            kept.append(path)
    if kept:
        kept_folder = kept_path(folder / "jpegs")
        kept_folder.mkdir()
        for path in kept:
            path.rename(kept_folder / path.name)
        logger.warning(
            f"Kept {counted(len(kept), 'JPEG')}, edited or not on record as ours, in {kept_folder}"
        )


def _jpegs_in(folder: Path, options: FlowOptions) -> list[Path]:
    """List a folder's JPEGs of the kinds that these options write."""
    kinds = "flow_x|flow_y|img" if options.frames else "flow_x|flow_y"
    pattern = re.compile(rf"({kinds})_\d+\.jpg")
    return sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name))
