"""Locks that tell whether a file is in use. The system releases one when its process ends, even if killed."""

import sys
from typing import IO


def try_lock(file: IO[bytes]) -> bool:
    """Locks an open file until it is closed, and gives False if another process holds it.

    On a file system that has no locks, it raises OSError.
    """
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
