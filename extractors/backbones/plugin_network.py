"""Builds the network of a backbone from another package, and tries it before any video does."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from extractors.backbones.plugins import Backbone
from extractors.backbones.streams import BACKBONE_PLUGINS, find_stream
from extractors.backbones.trial import trial_rows
from extractors.backbones.weights import WeightsError


def load(tensors: Mapping[str, Tensor], name: str) -> nn.Sequential:
    """Build a plug-in's network, and raise a WeightsError if it does not give the declared rows."""
    spec = find_stream(name)
    try:
        with torch.random.fork_rng(devices=[]):  # Every worker has to build the same network.
            torch.default_generator.manual_seed(0)
            network = nn.Sequential(
                nn.Identity(), BACKBONE_PLUGINS.load(name, Backbone).build(tensors)
            )
        shape = tuple(trial_rows(network.eval(), spec, "cpu", torch.float32).shape)
    except Exception as error:  # Another package's code may raise anything.
        raise WeightsError(f"{BACKBONE_PLUGINS.broken(name, error)}, or check --weights") from error
    if shape != (2, spec.width):
        cause = f"two clips give rows of the shape {shape}, not (2, {spec.width})"
        raise WeightsError(str(BACKBONE_PLUGINS.broken(name, cause)))
    return network
