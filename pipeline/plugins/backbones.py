"""What a backbone of another package is written with. Its group is `untrimmed.backbones`."""

from extractors.backbones.plugins import Backbone

__all__ = ["Backbone"]
