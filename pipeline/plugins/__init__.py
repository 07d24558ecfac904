"""What another package imports to add a method, a backbone or a label reader.

The names in `methods`, `backbones` and `labels` stay from one release to the next.
"""

from pipeline.core.namespaces import share_package_names

share_package_names()
