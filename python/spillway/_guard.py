"""`_guard.py PARENT FOLDER COMMAND...` runs a command that must not outlive the process PARENT.

It leads a session of its own. When the command ends, PARENT dies or SIGTERM arrives, it ends every
process of that session and removes FOLDER. Its exit status is the command's.

PR_SET_PDEATHSIG alone would fire when PARENT's starting thread ends, and a pipe would be held open
by its forks. Neither would remove the folder.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time

POLL_SECONDS = 0.2
# For mpirun to end its ranks, on other hosts too, and to remove their shared memory.
GRACE_SECONDS = 10
PR_SET_PDEATHSIG = 1
AWAITED = {signal.SIGCHLD, signal.SIGTERM}


def prepare_child() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Whoever kills every Python process kills this guard too.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGINT))


def supervise(parent: int, command: list[str]) -> int:
    child = subprocess.Popen(command, preexec_fn=prepare_child)
    deadline = None
    while deadline is None or time.monotonic() < deadline:
        received = signal.sigtimedwait(AWAITED, POLL_SECONDS)
        if (status := child.poll()) is not None:
            return status if status >= 0 else 128 - status
        asked = received is not None and received.si_signo == signal.SIGTERM
        if deadline is None and (asked or os.getppid() != parent):
            child.send_signal(signal.SIGINT)  # SIGTERM would let a server finish its requests
            deadline = time.monotonic() + GRACE_SECONDS
    return 128 + signal.SIGKILL


def kill_session() -> bool:
    """Whether any process was left. Each rank has a process group of its own."""
    found = False
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            if pid != os.getpid() and os.getsid(pid) == os.getpid():
                os.readlink(f"/proc/{pid}/exe")  # fails for a zombie
                os.kill(pid, signal.SIGKILL)
                found = True
    return found


def main(parent: str, folder: str, *command: str) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    try:
        return supervise(int(parent), list(command))
    except OSError as error:
        sys.exit(f"spillway: error: cannot run {command[0]}: {error.strerror}")
    finally:
        while kill_session():
            time.sleep(0.01)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
