"""The limit on a process's open files, of which each connection is one."""

import resource

_WANTED = 2**16


def allow_many_open_files() -> None:
    """Many systems start a process with 1,024, and let it ask for more."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if most == resource.RLIM_INFINITY else min(most, _WANTED)
    if 0 <= allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
