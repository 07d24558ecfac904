"""Generated footage, for checking and timing a device where no video is at hand."""

import cv2
import numpy as np
from numpy.typing import NDArray


def _texture(height: int, width: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Detail at every scale, as in a photograph."""
    layers = (
        grain**0.5 * cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
        for grain in (2, 4, 8, 16, 32, 64)
        for noise in [rng.standard_normal((height // grain + 2, width // grain + 2, 3), np.float32)]
    )
    return np.asarray(128 + 4 * sum(layers), np.float32)


def moving_scene(count: int, height: int = 256, width: int = 340) -> NDArray[np.uint8]:
    """RGB (count, H, W, 3): a disc circles before a swaying camera. Frame 32 is frame 0 again."""
    rng = np.random.default_rng(0)
    background, disc = _texture(height, width, rng), _texture(height, width, rng)
    y, x = np.mgrid[:height, :width]
    inside = (np.hypot(x - width / 2, y - height / 2) < min(height, width) / 5).astype(np.float32)

    def moved(
        image: NDArray[np.float32], degrees: float, dx: float, dy: float
    ) -> cv2.typing.MatLike:
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
        matrix[:, 2] += np.array([dx, dy]) * height
        return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)

    frames = np.empty((count, height, width, 3), np.uint8)
    for index, frame in enumerate(frames):
        sin, cos = np.sin(index * np.pi / 16), np.cos(index * np.pi / 16)
        path = (0, 0.05 * cos, 0.05 * sin)
        share = moved(inside, *path)[..., None]
        behind = moved(background, sin, 0.02 * sin, 0.01 * cos)
        frame[:] = (behind + share * (moved(disc, *path) - behind)).clip(0, 255).round()
    return frames
