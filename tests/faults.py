"""Running a command in a forked process, with a fault at one of its changes to files."""

import os
import resource
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

from lrkit.cli.main import main

CRASH = 70
CHANGES = "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.utime"


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """From here on, a write stops short and fails, in C libraries too."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))


def pause():
    os.kill(os.getpid(), signal.SIGSTOP)


class Command:
    """`fault` is called just before the change to a file that has the number `moment`."""

    def __init__(self, arguments, fault=None, moment=None):
        self._messages, writer = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            self._run(list(map(str, arguments)), fault, moment, writer)
        os.close(writer)

    @staticmethod
    def _run(arguments, fault, moment, writer):
        moments, status = count(), CRASH

        def watch(event, details):
            writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
            if (writes or event in CHANGES) and next(moments) == moment:
                fault()

        try:
            sys.stdout = sys.stderr = os.fdopen(writer, "w", buffering=1)
            sys.addaudithook(watch)
            main(arguments)
        except SystemExit as stop:
            status = stop.code or 0
        except BaseException:
            traceback.print_exc()
        finally:
            print(f"\n{next(moments)}", flush=True)
            os._exit(status)

    def has_paused(self):
        options = os.WSTOPPED | os.WEXITED | os.WNOWAIT
        return os.waitid(os.P_PID, self.pid, options).si_code == os.CLD_STOPPED

    def finish(self):
        """Sets `status` and `messages`, whose last word is the number of moments."""
        os.kill(self.pid, signal.SIGCONT)
        with os.fdopen(self._messages) as messages:
            self.messages = messages.read()
        self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self


def results(folder):
    """All files but those that record when something was run. Shards have random names."""
    found = {}
    for path in sorted(Path(folder).rglob("*")):
        passing = {"log", "tensorboard"} & set(path.parts) or path.suffix in (".log", ".lock")
        if path.is_file() and not passing and path.name != ".lock":
            if path.suffix == ".shard":
                found.setdefault(f"{path.parent}/shards", set()).add(path.read_bytes())
            elif path.suffix != ".index" and path.name != "feats.scp":
                found[str(path)] = path.read_bytes()
    return found
