"""A quick refusal of jobs that cannot fit in memory."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """Return the bytes that one job may ask for: half of the tightest limit on this process."""
    import psutil

    limits = [psutil.virtual_memory().total, *_control_group_limits(), *_slurm_limits()]
    if sys.platform != "win32":
        import resource

        if (space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(max(space - psutil.Process().memory_info().vms, 0))
    return min(limits) // 2


def check_fits(n_bytes: float, what: str, remedy: str) -> None:
    """Raise ValueError if `what`, which needs `n_bytes`, is past `memory_limit`."""
    # Small requests skip the system calls, so that streaming code can afford this check.
    if n_bytes > 2**26 and n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} would need {n_bytes / 2**30:,.1f} GiB of memory, and the limit here is "
            f"{limit / 2**30:,.1f} GiB. {remedy}"
        )


def _control_group_limits() -> Iterator[int]:
    """Yield Linux's limits on this process's group and on those above it, in either version."""
    for line in _text_of(_OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "":
            top, name = _GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            top, name = _GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        texts = (_text_of(top / folder / name) for folder in (own, *own.parents))
        yield from (int(text) for text in texts if text.isdigit())


def _slurm_limits() -> Iterator[int]:
    """Yield what SLURM has granted, which some clusters enforce without control groups."""

    def setting(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdigit() else 0

    if megabytes := setting("MEM_PER_NODE") or setting("MEM_PER_CPU") * setting("CPUS_ON_NODE"):
        yield megabytes * 2**20


def _text_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text().strip()
    return ""
