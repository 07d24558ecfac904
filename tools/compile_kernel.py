"""Compiles the Triton kernel for NVIDIA GPUs, with no GPU, and prints what each build uses.

python -m tools.compile_kernel [CAPABILITY...] [--out DIR]
"""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
import triton
import typer
from triton.backends.compiler import GPUTarget

from extractors.flow.gpu import kernel
from extractors.flow.gpu.fused import Batch, Tuning
from extractors.flow.settings import TVL1Settings


@dataclass(frozen=True)
class _AbsentDriver:
    """Names a target, so that Triton builds just what a launch on that GPU would."""

    capability: int

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self) -> int:
        return self.capability  # builds are kept by device

    def get_current_stream(self, device: int) -> int:
        return 0


def build(capability: int, tuning: Tuning) -> Any:
    triton.runtime.driver.set_active(_AbsentDriver(capability))
    frames = torch.zeros(2, 256, 340, dtype=torch.uint8)
    arguments = Batch(frames, torch.tensor([0]), TVL1Settings(), tuning).arguments(0)
    return kernel.advance.warmup(**arguments, num_warps=tuning.warps_of_threads, grid=(1, 1))


def main(
    capabilities: Annotated[list[int] | None, typer.Argument(show_default="80 90")] = None,
    out: Annotated[Path | None, typer.Option(help="Keeps the PTX and machine code.")] = None,
) -> None:
    print("| Target | Registers a thread | Bytes spilled | Bytes shared |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for capability in capabilities or (80, 90):
            built = build(capability, Tuning())
            cubin = (out or Path(scratch)) / f"sm_{capability}.cubin"
            cubin.parent.mkdir(parents=True, exist_ok=True)
            cubin.write_bytes(built.asm["cubin"])
            cubin.with_suffix(".ptx").write_text(built.asm["ptx"])
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", str(cubin)]
            used = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
            print(
                f"| sm_{capability} | {used['REG']} | {used['STACK']} | {built.metadata.shared} |"
            )


if __name__ == "__main__":
    typer.run(main)
