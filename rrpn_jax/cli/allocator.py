"""Process-wide malloc settings that the command line applies for speed."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Larger blocks, such as 4K temporary buffers, are unmapped: fragmentation would double the heap.
# An older glibc rejects a threshold over 32 MiB, which affects only speed.
_MMAP_BYTES = 2**29


def configure_allocator() -> None:
    """glibc otherwise unmaps XLA's temporary buffers after each call, causing page faults."""
    settings = {_M_TRIM_THRESHOLD: 2**31 - 1, _M_MMAP_THRESHOLD: _MMAP_BYTES, _M_ARENA_MAX: 1}
    if platform.libc_ver()[0] == "glibc":
        for option, value in settings.items():
            ctypes.CDLL(None).mallopt(option, value)
