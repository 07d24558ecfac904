"""The definition of flow, which every device follows and every cache records."""

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

KEYS_A = -0.75  # OpenCV's bicubic kernel
GRADIENT_FLOOR = 2.0**-23  # the least squared gradient that is divided by
_SMALLEST_SIDE_PX = 16


class TVL1Settings(BaseModel):
    """The defaults are those of OpenCV's DualTVL1OpticalFlow, without its median filter."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tau: PositiveFloat = 0.25  # dual step size
    lambda_: PositiveFloat = 0.15  # weight of brightness constancy against smoothness
    theta: PositiveFloat = 0.3  # coupling of those two terms
    epsilon: PositiveFloat = 0.01  # a warp ends once the RMS change of the flow is this, in pixels
    levels: PositiveInt = 5
    scale_step: float = Field(0.8, gt=0, lt=1)
    warps: PositiveInt = 5
    max_iterations: PositiveInt = 300  # for each warp

    def level_shapes(self, height: int, width: int) -> list[tuple[int, int]]:
        """The pyramid's heights and widths, finest first."""
        shapes = [(height, width)]
        for _ in range(self.levels - 1):
            height, width = round(height * self.scale_step), round(width * self.scale_step)
            if min(height, width) < _SMALLEST_SIDE_PX:
                break
            shapes.append((height, width))
        return shapes
