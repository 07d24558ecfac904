"""TV-L1 in plain PyTorch operations, for any device. It is also the shortest statement of it."""

import torch
from torch import Tensor
from torch.nn import functional

from extractors.flow.gpu.pyramid import resize, textures
from extractors.flow.settings import GRADIENT_FLOOR, KEYS_A, TVL1Settings

_ITERATIONS_PER_LOOK = 4  # the host waits this seldom, to drop the pairs that have stopped
_CHANGE_UNITS = 4096  # in the change that a pixel is allowed


def _cubic(distance: Tensor) -> Tensor:
    """The weight of a tap at most two pixels away."""
    d = distance.abs()
    near = ((KEYS_A + 2) * d - (KEYS_A + 3)) * d * d + 1
    return torch.where(d <= 1, near, KEYS_A * (d - 1) * (2 - d) * (2 - d))


def _warped(texture: Tensor, flow: Tensor) -> Tensor:
    """(B, 3, H, W), sampled bicubically where the flow points. Taps outside the image are zero.

    `grid_sample` rounds its coordinates, so a still picture would get flow that is not quite zero.
    """
    height, width = texture.shape[2:]
    x = (torch.arange(width, device=flow.device) + flow[:, :1]).clamp(-3, width + 1)
    y = (torch.arange(height, device=flow.device)[:, None] + flow[:, 1:]).clamp(-3, height + 1)
    framed = functional.pad(texture, (4, 4, 4, 4)).flatten(2)
    corner = (y.floor().long() + 4) * (width + 8) + x.floor().long() + 4
    across = {dx: _cubic(x - x.floor() - dx) for dx in range(-1, 3)}
    warped = torch.zeros_like(texture)
    for dy in range(-1, 3):
        down = _cubic(y - y.floor() - dy)
        for dx, weight in across.items():
            taps = (corner + (dy * (width + 8) + dx)).flatten(2).expand(-1, 3, -1)
            warped.addcmul_(framed.gather(2, taps).view_as(texture), down * weight)
    return warped


def _iteration(state: Tensor, linear: Tensor, settings: TVL1Settings) -> tuple[Tensor, Tensor]:
    """The next state, (B, 6, H, W), and the squared change of the flow, (B, H, W)."""
    flow, dual_x, dual_y = state.chunk(3, dim=1)
    gradient, offset, squared = linear.split([2, 1, 1], dim=1)
    reach, rate = settings.lambda_ * settings.theta, settings.tau / settings.theta

    step = ((offset + (gradient * flow).sum(1, keepdim=True)) / squared).clamp(-reach, reach)
    divergence = functional.pad(dual_x, (1, 0)).diff(dim=3)
    divergence += functional.pad(dual_y, (0, 0, 1, 0)).diff(dim=2)
    change = settings.theta * divergence - step * gradient
    flow = flow + change

    dx = rate * functional.pad(flow.diff(dim=3), (0, 1))
    dy = rate * functional.pad(flow.diff(dim=2), (0, 0, 0, 1))
    length = 1 + (dx * dx + dy * dy).sqrt()
    state = torch.cat([flow, (dual_x + dx) / length, (dual_y + dy) / length], dim=1)
    return state, change.square().sum(1)


def _still_moving(change: Tensor, epsilon: float) -> Tensor:
    """(B, H, W) -> (B,). A sum's order follows the batch, so it is of integers."""
    allowed = _CHANGE_UNITS * change[0].numel()
    units = (change * (_CHANGE_UNITS / epsilon**2)).round().clamp(max=2 * allowed)
    return units.long().sum((1, 2)) > allowed


def _converge(state: Tensor, linear: Tensor, settings: TVL1Settings) -> None:
    """Iterate each pair of `state`, in place, until its own stop."""
    pairs = torch.arange(len(state), device=state.device)
    live, moving = state, torch.ones_like(pairs, dtype=torch.bool)
    for done in range(1, settings.max_iterations + 1):
        after, change = _iteration(live, linear, settings)
        live = torch.where(moving[:, None, None, None], after, live)
        moving &= _still_moving(change, settings.epsilon)
        if done % _ITERATIONS_PER_LOOK == 0 and not moving.all():
            state[pairs] = live
            kept = moving.nonzero()[:, 0]
            if not len(kept):
                return
            pairs, live, linear, moving = pairs[kept], live[kept], linear[kept], moving[kept]
    state[pairs] = live


def solve(frames: Tensor, firsts: Tensor, settings: TVL1Settings) -> Tensor:
    """uint8 (N, H, W) -> (len(firsts), 2, H, W), from each of `firsts` to the next frame."""
    flow = None
    for texture in reversed(textures(frames, settings)):
        height, width = texture.shape[2:]
        first, second = texture[firsts, :1], texture[firsts + 1]
        state = texture.new_zeros(len(firsts), 6, height, width)  # u, v, px, qx, py, qy
        if flow is not None:
            state[:, :2] = resize(flow, (height, width)) * (1 / settings.scale_step)
        flow = state[:, :2]
        for _ in range(settings.warps):
            value, gradient = _warped(second, flow).split([1, 2], dim=1)
            offset = value - (gradient * flow).sum(1, keepdim=True) - first
            squared = gradient.square().sum(1, keepdim=True).clamp(min=GRADIENT_FLOOR)
            _converge(state, torch.cat([gradient, offset, squared], dim=1), settings)
    assert flow is not None
    return flow.contiguous()
