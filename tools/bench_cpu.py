"""Times each network on the CPU, beside the same network in PyTorch's own layers.

python -m tools.bench_cpu VIDEO
"""

import itertools
import tempfile
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from extractors.backbones.folding import fold_batch_norms
from extractors.backbones.network import Network, read_network
from extractors.backbones.streams import STREAMS
from extractors.flow.solvers import choose_solver
from extractors.simd import INSTRUCTIONS
from extractors.video.decoder import Video
from extractors.video.interface import Resize
from extractors.video.pixels import to_grey
from tools.seeded import BUILT_IN, save_seeded_weights
from tools.timing import best_seconds, row, table

_MATRIX_SIDE = 2048
_ROWS = 8
_ROW_FRAMES = 16
_FLOW_BOUND_PX = 20


def _inputs_by_modality(path: Path) -> dict[str, Tensor]:
    """Return a video's first frames and flow fields, each uint8 (N, C, 224, 224)."""
    count = _ROWS * _ROW_FRAMES
    with Video(path) as video:
        pictures = video.frames(Fraction(25), Resize(224, squashed=True))
        frames = [picture.rgb for picture in itertools.islice(pictures, count + 1)]
    greys = torch.from_numpy(np.stack([to_grey(frame) for frame in frames]))
    flow = choose_solver("cpu")(greys, range(count), _FLOW_BOUND_PX)
    return {"rgb": torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2), "flow": flow}


@torch.inference_mode()
def _plain_rows(module: nn.Module, inputs: Tensor, seen: Tensor) -> Tensor:
    return torch.cat([module(inputs[batch].float()) for batch in seen.split(4)])


def main(video: Path) -> None:
    """Time the networks on a video of over five seconds.

    ResNet50 has its published weights, since its speed depends on how many activations are zero.
    Rates count a direct convolution's operations, and so can pass the matrix product's.
    """
    matrix = torch.randn(_MATRIX_SIDE, _MATRIX_SIDE)
    # PyTorch has two libraries for this product, and which is faster depends on the chip.
    products = [partial(torch.nn.functional.linear, m, m) for m in (matrix, matrix.to_mkldnn())]
    limit = 2 * _MATRIX_SIDE**3 / min(best_seconds(*products)) / 1e9
    print(f"PyTorch {torch.__version__}, {INSTRUCTIONS}; a matrix product: {limit:.0f} GFLOP/s")

    inputs_by_modality = _inputs_by_modality(video)
    table("Stream", "Precision", "ms a row", "GFLOP/s", "PyTorch's layers, ms", "Least cosine")
    with tempfile.TemporaryDirectory() as folder:
        seeded = save_seeded_weights(Path(folder))
        for stream in BUILT_IN:
            spec = STREAMS[stream]
            weights = spec.weights.fetch() if stream.startswith("resnet50") else seeded[stream]
            seen = torch.arange(_ROWS * _ROW_FRAMES).view(_ROWS, -1)[:, : spec.inputs]
            inputs, network = inputs_by_modality[spec.modality], Network(stream, weights, "cpu")
            ours = partial(network, inputs, seen)
            module = fold_batch_norms(read_network(stream, weights))
            plain = partial(_plain_rows, module, inputs, seen)
            with FlopCounterMode(display=False) as counter:
                expected = plain()
            cosine = torch.cosine_similarity(ours().double(), expected.double()).min()
            seconds, plain_seconds = best_seconds(ours, plain, rounds=2)
            row(
                f"`{stream}`",
                network.precision,
                f"{1000 * seconds / _ROWS:.0f}",
                f"{counter.get_total_flops() / seconds / 1e9:.0f}",
                f"{1000 * plain_seconds / _ROWS:.0f}",
                f"{cosine:.7f}",
            )


if __name__ == "__main__":
    typer.run(main)
