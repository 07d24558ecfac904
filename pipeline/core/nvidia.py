"""Finds out whether an NVIDIA GPU works with the installed PyTorch and, if not, what to do."""

import json
import os
import re
import subprocess
import sys
from dataclasses import astuple, dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from pipeline.core.namespaces import ROOT

_LEAST_FREE_BYTES = 2**29  # a GPU with less cannot hold a network and its work
_SMI_SECONDS, _TRIAL_SECONDS = 30, 300  # a broken GPU can make either hang
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_LEAST_DRIVER_BY_CUDA = {12: 525, 13: 580}  # by CUDA's major version
_TRIAL_SCRIPT = (
    "import sys; sys.path.insert(0, sys.argv[1]);"
    "import pipeline.core.nvidia; pipeline.core.nvidia.print_trial()"
)


@dataclass(frozen=True)
class _Build:
    """Describes one of PyTorch's published builds, with the GPUs that it has kernels for."""

    tag: str
    cuda: int
    least_capability: float
    most_capability: float


_BUILDS = (_Build("cu130", 13, 7.5, 12.9), _Build("cu126", 12, 5.0, 9.9))


@dataclass(frozen=True)
class Trial:
    """Holds the outcome of a small computation on a GPU."""

    fault: str | None  # what is wrong and what to do, or None if it works
    free_bytes: int = 0


def try_gpu() -> Trial:
    """Compute on this process's GPU. The process then keeps a context there."""
    import torch

    from extractors.device.batching import free_bytes

    try:
        torch.ones(_LEAST_FREE_BYTES, dtype=torch.uint8, device="cuda")[0].item()
        torch.cuda.empty_cache()
        return Trial(None, free_bytes("cuda"))
    except RuntimeError as error:
        return Trial(describe_gpu_error(error))


def try_gpu_in_child(gpu: str) -> Trial:
    """Try a GPU, named as in CUDA_VISIBLE_DEVICES, in a process that then ends."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _TRIAL_SCRIPT, str(ROOT)],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        return Trial("the GPU crashed or hung in a trial; check `nvidia-smi`")
    return Trial(*json.loads(child.stdout.splitlines()[-1]))


def print_trial() -> None:
    """Answer `try_gpu_in_child`, as the last line of standard output."""
    from pipeline.core.namespaces import use_our_own_packages

    use_our_own_packages()
    sys.stdout.write(f"\n{json.dumps(astuple(try_gpu()))}\n")


def is_gpu_error(error: RuntimeError) -> bool:
    """Tell a fault of CUDA or its libraries from any other. Most are a plain RuntimeError."""
    from extractors.device.batching import is_out_of_memory

    words = r"CUDA (driver )?error|cuDNN error|CU(BLAS|DNN)_STATUS|unable to find an engine"
    return is_out_of_memory(error) or bool(re.search(words, str(error)))


def describe_gpu_error(error: RuntimeError) -> str:
    """Say in one line what an error from CUDA means, and what to do."""
    line = (str(error).strip() or type(error).__name__).splitlines()[0]
    if "out of memory" in line or "ALLOC_FAILED" in line:
        return "the GPU is out of memory; free some (`nvidia-smi` shows who has it)"
    if "busy or unavailable" in line:
        return "the GPU is busy with another process; wait for it (`nvidia-smi` shows which)"
    if "no kernel image" in line:
        return f"{_pytorch()} has no kernels for this GPU; {_remedy()}"
    if "too old" in line:
        return _driver_too_old(line)
    return f"the GPU does not work ({line.split('. ')[0]}); check `nvidia-smi`"


def why_cuda_is_missing(pytorch_warning: str) -> str | None:
    """Explain why PyTorch sees no CUDA device on a machine that has an NVIDIA GPU.

    Returns None if the machine has none, or CUDA_VISIBLE_DEVICES hides them all.
    """
    import torch

    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    if named is not None and not re.match(r"\s*(\d|GPU-|MIG-)", named):  # as "" and "-1" do
        return None
    listing = _ask_nvidia_smi("name")
    if listing is None:  # as in some containers
        return _driver_too_old(pytorch_warning) if "too old" in pytorch_warning else None
    answer = (listing.stdout + listing.stderr).strip().partition("\n")[0]
    if listing.returncode or not answer:
        # A job that was given none of its node's GPUs still has them on the bus.
        if "No devices" in answer or not _has_nvidia_card():
            return None
        return f"the NVIDIA driver does not work ({answer.split('. ')[0]}); reboot or reinstall it"
    if torch.version.cuda is None:
        return f"{_pytorch()} is built without CUDA, so it cannot use the {answer}; {_remedy()}"
    driver = _driver_version()
    if "too old" in pytorch_warning or (driver and _major(driver) < _least_driver()):
        return _driver_too_old(pytorch_warning)
    if named is not None and not pytorch_warning:
        return f"CUDA_VISIBLE_DEVICES={named} names no GPU that `nvidia-smi -L` lists; correct it"
    reason = pytorch_warning.partition("(Triggered")[0].strip().partition("\n")[0]
    fault = f"{_pytorch()} cannot start CUDA on the {answer}"
    if reason:
        return f"{fault} ({reason}); reboot"
    return f"{fault}; check that the driver's CUDA library is installed"


def _ask_nvidia_smi(field: str) -> subprocess.CompletedProcess[str] | None:
    """Ask `nvidia-smi` for one field of each GPU. Return None if it is absent or hangs."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SMI_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None


def _ask_version(field: str) -> list[str]:
    """Ask for a field that is a version number, such as "550.54.15", of each GPU that has one."""
    listing = _ask_nvidia_smi(field)
    return re.findall(r"(?m)^\d+(?:\.\d+)+", listing.stdout) if listing else []


def _has_nvidia_card() -> bool:
    return any(
        (device / "vendor").read_text().startswith(_NVIDIA_VENDOR)
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )


def _driver_version() -> str | None:
    return next(iter(_ask_version("driver_version")), None)


def _major(version_number: str) -> int:
    return int(version_number.partition(".")[0])


def _least_driver() -> int:
    """Return the oldest driver that the installed PyTorch runs on, or 0 if that is not known."""
    import torch

    return _LEAST_DRIVER_BY_CUDA.get(_major(torch.version.cuda or "0"), 0)


def _pytorch() -> str:
    import torch

    return f"PyTorch {torch.__version__}"


def _driver_too_old(pytorch_message: str) -> str:
    """Name the driver, the one that is needed, and any build of PyTorch that suits this one."""
    if driver := _driver_version():
        name, command = driver, _install_command(_major(driver))
    elif match := re.search(r"found version (\d+)", pytorch_message):
        cuda, rest = divmod(int(match[1]), 1000)  # the newest that the driver runs: 12040 is 12.4
        name = f"for CUDA {cuda}.{rest // 10}"
        command = _install_command(_LEAST_DRIVER_BY_CUDA.get(cuda, 0))
    else:
        name, command = "here", _install_command(None)
    advice = f"update it to {_least_driver()} or newer" if _least_driver() else "update it"
    if command:
        advice += f", or run `{command}`"
    return f"the NVIDIA driver {name} is too old for {_pytorch()}; {advice}"


def _remedy() -> str:
    driver = _driver_version()
    if command := _install_command(_major(driver) if driver else None):
        return f"run `{command}`"
    return "see https://pytorch.org/get-started/locally for a build that suits it and its driver"


def _install_command(driver: int | None) -> str | None:
    """Give the command that installs another build of this PyTorch, if one suits these GPUs."""
    import torch

    capabilities = [float(capability) for capability in _ask_version("compute_cap")]
    for build in _BUILDS:
        if (
            (driver is None or driver >= _LEAST_DRIVER_BY_CUDA[build.cuda])
            and all(build.least_capability <= c <= build.most_capability for c in capabilities)
            and not torch.__version__.endswith(build.tag)
        ):
            packages = [
                f"{name}=={version(name).partition('+')[0]}+{build.tag}"
                for name in ("torch", "torchvision")
                if find_spec(name)  # The extras bring torchvision, which has to match.
            ]
            index = f"https://download.pytorch.org/whl/{build.tag}"
            return f"pip install {' '.join(packages)} --index-url {index}"
    return None
