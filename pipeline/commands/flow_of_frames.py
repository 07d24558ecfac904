"""Offers TV-L1 on arrays as `pipeline.tvl1`, whose errors are those of the other functions."""

from typing import TYPE_CHECKING, Any

from extractors.flow import tvl1 as solver
from extractors.flow.settings import TVL1Settings
from pipeline.core.arguments import checks_types
from pipeline.core.errors import InputError

if TYPE_CHECKING:
    import torch


class _FramesError(InputError, ValueError):
    """Bad frames or a bad device, which code that works with arrays catches as a ValueError."""


@checks_types
def tvl1(
    frames: Any,
    device: "str | int | torch.device | None" = None,
    *,
    settings: TVL1Settings | None = None,
    threads: int | None = None,
) -> Any:
    """Call the solver, whose docstring takes the place of this one."""
    try:
        return solver.tvl1(frames, device, settings=settings, threads=threads)
    except ValueError as error:
        raise _FramesError(str(error)) from error


tvl1.__doc__ = solver.tvl1.__doc__
