"""With this folder on PYTHONPATH, every Python process on Linux lacks what it would on Windows.

It loses the names in `MODULES` and `NAMES`, and `Popen`'s POSIX-only options. It cannot run a
program from /bin, make a symbolic link, use Windows' forbidden characters in a file's name, or
rename or delete a file that it has open.
"""

import errno
import functools
import os
import re
import sys
import types
import warnings

MODULES = [
    "fcntl",
    "grp",
    "pty",
    "pwd",
    "readline",
    "resource",
    "syslog",
    "termios",
    "tty",
    "uvloop",
]
NAMES = {
    "faulthandler": "register unregister",
    "mmap": "MAP_ANON MAP_ANONYMOUS MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE",
    "os": """
        O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK SCHED_BATCH chown fchmod fchown fdatasync fork
        forkpty getegid geteuid getgid getloadavg getpgid getpgrp getpriority getsid getuid killpg
        lockf memfd_create mkfifo nice openpty pidfd_open pipe2 posix_fallocate pread pwrite
        sched_getaffinity sched_param sched_setaffinity sched_setscheduler sched_yield setpgid
        setpgrp setpriority setsid statvfs sync sysconf uname wait wait3 wait4
    """,
    "select": "epoll poll",
    "signal": """
        SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGTSTP SIGUSR1 SIGUSR2
        SIGWINCH alarm pause pthread_kill pthread_sigmask setitimer sigwait
    """,
    "socket": "AF_UNIX",
    "time": "clock_gettime tzset",
}
POPEN_OPTIONS = ["pass_fds", "preexec_fn", "process_group", "start_new_session"]


def hide_names():
    # These have code of their own for Windows, so they may keep what they import for Linux.
    import platform
    import socket
    import subprocess

    import filelock  # noqa: F401
    import platformdirs  # noqa: F401
    import psutil  # noqa: F401

    whole_os = types.SimpleNamespace(**vars(os))
    for name, module in list(sys.modules.items()):
        if name.startswith(("filelock", "platformdirs", "psutil")) and "os" in vars(module):
            module.os = whole_os
    socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)
    platform.uname()
    os.environ["NUMPY_MADVISE_HUGEPAGE"] = "1"  # Or NumPy for Linux would call os.uname.
    for module, names in NAMES.items():
        for name in names.split():
            vars(__import__(module)).pop(name, None)
    sys.modules.update(dict.fromkeys(MODULES))
    start = subprocess.Popen.__init__

    def start_as_on_windows(self, command, *arguments, **options):
        if any(options.get(name) not in (None, False, ()) for name in POPEN_OPTIONS):
            raise ValueError(f"Windows has none of {POPEN_OPTIONS}.")
        if options.get("process_group") == 0 or str(command[0]).startswith("/bin/"):
            raise ValueError(f"Windows cannot start {command} so.")
        start(self, command, *arguments, **options)

    subprocess.Popen.__init__ = start_as_on_windows


def is_open(path):
    """Whether this process has the file open, or any file in the folder."""
    path = os.path.realpath(path)
    for number in os.listdir("/proc/self/fd"):
        opened = os.path.realpath(f"/proc/self/fd/{number}")
        if opened == path or opened.startswith(path + os.sep):
            return True
    return False


def guard_files(event, arguments):
    if event == "os.symlink":
        raise PermissionError(errno.EPERM, "Windows needs a privilege for this", arguments[1])
    if event not in ("open", "os.mkdir", "os.remove", "os.rename"):
        return
    for path in arguments[: 2 if event == "os.rename" else 1]:
        if isinstance(path, int):
            continue
        name = os.path.basename(os.fsdecode(path))
        if re.search(r'[<>:"|?*]', name):
            raise OSError(errno.EINVAL, "Windows forbids this name", path)
        if event in ("os.remove", "os.rename") and is_open(path) and not is_temporary():
            raise PermissionError(errno.EACCES, "Windows holds a file that is open", path)


def is_temporary():
    """Whether tempfile is deleting a file of its own, which it does otherwise on Windows."""
    return sys._getframe(2).f_globals["__name__"] == "tempfile"


if sys.platform == "linux" and __name__ == "sitecustomize":
    hide_names()
    sys.addaudithook(guard_files)
    warnings.filterwarnings("error", category=EncodingWarning, module="covey")
