"""Names this process in a way that lets another tell whether it still runs."""

import functools
import hashlib
import os
import socket
from pathlib import Path

import psutil


@functools.cache
def _machine() -> str:
    """Two containers may share a host name, but not their process numbers."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    parts = [socket.gethostname()]
    if namespace.exists() and boot.exists():
        parts += [str(namespace.stat().st_ino), boot.read_text()]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]


def this_owner() -> str:
    return f"{_machine()}-{os.getpid()}"


def is_gone(owner: str) -> bool:
    """True only if that is certain, which it can be for this machine's processes alone."""
    machine, _, pid = owner.partition("-")
    if machine != _machine() or not pid.isdecimal():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
