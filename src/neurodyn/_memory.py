"""A quick refusal of jobs that cannot fit in memory."""

import os
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ASSUMED_BYTES = 16 * 2**30


def memory_limit() -> int:
    """Return the bytes that one job may ask for: half of the machine's or container's memory."""
    try:
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows has no sysconf
        total = _ASSUMED_BYTES
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(text))
    return total // 2


def check_fits(n_bytes: float, what: str, remedy: str) -> None:
    """Raise ValueError if `what`, which needs `n_bytes`, is past `memory_limit`."""
    # Small requests skip the system calls, so that streaming code can afford this check.
    if n_bytes > 2**26 and n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} would need {n_bytes / 2**30:,.1f} GiB of memory, and the limit here is "
            f"{limit / 2**30:,.1f} GiB. {remedy}"
        )
