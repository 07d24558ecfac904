"""The definition of flow, which every device follows and every cache records."""

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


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
