"""Runs OpenCV's TV-L1 under the definition that ours follows, as a reference."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from extractors.flow.settings import TVL1Settings


def opencv_solver(settings: TVL1Settings) -> Any:
    """Return OpenCV's solver, whose `calc(first, second, None)` gives a field (H, W, 2)."""
    return cv2.optflow.DualTVL1OpticalFlow.create(
        tau=settings.tau,
        lambda_=settings.lambda_,
        theta=settings.theta,
        nscales=settings.levels,
        warps=settings.warps,
        epsilon=settings.epsilon,
        innnerIterations=settings.max_iterations,  # OpenCV's spelling
        outerIterations=1,  # outer iterations only place the median filter
        scaleStep=settings.scale_step,
        medianFiltering=1,  # off
    )


def opencv_flow(
    frames: NDArray[np.uint8], settings: TVL1Settings | None = None
) -> NDArray[np.float32]:
    """Return the flow in pixels, float32 (N - 1, H, W, 2), of grey frames, uint8 (N, H, W)."""
    solver = opencv_solver(settings or TVL1Settings())
    flow = np.zeros((len(frames) - 1, *frames.shape[1:], 2), np.float32)
    for index in range(len(flow)):
        flow[index] = solver.calc(frames[index], frames[index + 1], flow[index])
    return flow
