"""How much memory a process has."""

import contextlib
import functools
from pathlib import Path

import psutil

# Dask's workers start to spill at this share of their limit. The rest absorbs errors in our estimates
# and the pages that Arrow's and glibc's allocators hold on to, so threads keep the same margin.
USABLE_SHARE = 0.7

# A worker before its first task: Python, Dask, Arrow, Numba and the loaded kernels.
IMPORT_BYTES = 270_000_000

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def free_memory() -> int:
    """What this process can still take, within the limit of its container or batch job."""
    available = psutil.virtual_memory().available
    limit = cgroup_limit(_CGROUPS, _OWN_CGROUPS)
    if limit is None:
        return available
    return min(available, max(limit - psutil.Process().memory_info().rss, limit // 10))


@functools.cache
def cgroup_limit(root: Path, membership: Path) -> int | None:
    """The tightest limit on this process's control group or those above it, where Slurm puts a job's."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # No such file, or the word "max".
                    limits.append(int((root / controllers / folder / name).read_text()))
    return min(limits, default=None)


def in_units(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.2f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.3g} MB"
