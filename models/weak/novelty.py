"""A first guess at where a tag's events lie, before any network is trained.

It is negative mining (Siva, Russell and Xiang, ECCV 2012): an event is unlike everything in the
videos that lack its tag. Merely unusual moments are not, since those videos have them too.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.data import Rows, TrainingSet
from models.windows import apply_in_chunks, mean_row, row_chunks

_REFERENCE_VIDEOS = 64  # at most
_EXEMPLAR_COUNT = 2048  # of all the reference videos together
_MOST_EXEMPLARS_A_VIDEO = 256
_MOST_CANDIDATES = 30_000  # of a video's rows, among which its exemplars are sought
_AVERAGED_ROWS = 3
_CPU = torch.device("cpu")


def novelty_curves(
    data: TrainingSet, videos: list[int], rng: np.random.Generator
) -> Iterator[Tensor]:
    """Yield, for each of some videos, its rows' (T, K) distance from the videos without each tag.

    Those videos are stood for by a bounded number of exemplars, so the work is linear in the hours.
    The video's own mean is an exemplar too, and the only one if no other video lacks the tag.
    """
    references = rng.permutation(len(data.videos))[:_REFERENCE_VIDEOS]
    count = min(_EXEMPLAR_COUNT // len(references), _MOST_EXEMPLARS_A_VIDEO)
    exemplars = torch.cat([_exemplars(data.videos[index], count) for index in references])
    reference_lacks_tag = data.tags[references] == 0  # (references, K)
    for index in videos:
        is_other = torch.from_numpy(references != index)
        yield _distances(data.videos[index], exemplars, reference_lacks_tag & is_other[:, None])


def _distances(video: Rows, exemplars: Tensor, lacks_tag: Tensor) -> Tensor:
    """Give the (T, K) distance of each row from the nearest exemplar that lacks each tag."""
    mean = mean_row(video)
    # If n references hold a tag, a row's nearest one without it is among its n + 1 nearest.
    num_nearest = min(int((~lacks_tag).sum(dim=0).max()) + 1, len(lacks_tag))

    def distances(chunk: Tensor) -> Tensor:
        changes = _changes(chunk, mean)
        by_exemplar = torch.cdist(changes, exemplars).unflatten(1, (len(lacks_tag), -1))
        by_reference = by_exemplar.amin(dim=2)  # (T, references)
        nearest = by_reference.topk(num_nearest, dim=1, largest=False)
        from_mean: Tensor = changes.norm(dim=1, keepdim=True)
        by_tag = from_mean.expand(-1, lacks_tag.shape[1])
        for distance, reference in zip(nearest.values.T, nearest.indices.T, strict=True):
            by_tag = by_tag.minimum(distance[:, None]).where(lacks_tag[reference], by_tag)
        return by_tag

    return apply_in_chunks(distances, video, _CPU, _AVERAGED_ROWS // 2)


def _exemplars(video: Rows, count: int) -> Tensor:
    """Choose (count, D) rows that cover a video: each is the farthest from all before it."""
    mean, step = mean_row(video), -(-len(video) // _MOST_CANDIDATES)
    rows = torch.cat([_changes(chunk, mean)[::step].clone() for chunk in row_chunks(video)])
    squared_norms = rows.square().sum(dim=1)
    squared_distances, chosen = squared_norms, []
    for _ in range(count):
        farthest = int(squared_distances.argmax())
        chosen.append(farthest)
        to_farthest = squared_norms - 2 * (rows @ rows[farthest]) + squared_norms[farthest]
        squared_distances = squared_distances.minimum(to_farthest)
    return rows[chosen]


def _changes(rows: Tensor, video_mean: Tensor) -> Tensor:
    """Take the scene, which is the video's mean, from (T, D) rows, and average out their noise."""
    averaged = functional.avg_pool1d(
        rows.T, _AVERAGED_ROWS, stride=1, padding=_AVERAGED_ROWS // 2, count_include_pad=False
    )
    return averaged.T.contiguous() - video_mean
