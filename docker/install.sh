#!/bin/sh
# Installs the project into a new environment: install.sh DIR. TORCH_INDEX chooses PyTorch's build.
set -eu
python3 -m venv "$1"
if [ -n "${TORCH_INDEX:-}" ]; then
    "$1/bin/pip" install --quiet --index-url "$TORCH_INDEX" torch torchvision
fi
"$1/bin/pip" install --quiet "$(dirname "$0")/..[ray]"
"$1/bin/pipeline" --help >/dev/null
