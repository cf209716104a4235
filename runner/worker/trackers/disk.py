"""Rough figures for the time that a process lost on work which only a first use needs. They are never reported."""

import resource

_BLOCK_BYTES = 512
# Bytes a second: a slow disk's reading, and Python's compiling to bytecode.
_READ, _COMPILED = 100e6, 3e6


def reading_s() -> float:
    """For files that were not in the page cache. FUSE counts no blocks, and there only faults on mapped files show."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return max(usage.ru_inblock * _BLOCK_BYTES, usage.ru_majflt * resource.getpagesize()) / _READ


def compiling_s() -> float:
    """Ask right after the imports, when all that was written is bytecode."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_oublock * _BLOCK_BYTES / _COMPILED
