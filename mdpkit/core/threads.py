"""How many threads a job may use."""

import os

from mdpkit.errors import MdpError


def thread_count() -> int:
    """`MDPKIT_THREADS` if it is set, else the number of cores that this process may run on."""
    if setting := os.environ.get("MDPKIT_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise MdpError(f"MDPKIT_THREADS must be a whole number of at least 1, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
