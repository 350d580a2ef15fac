"""Running a command in a forked process, with a fault at one of its changes to files."""

import os
import random
import resource
import shutil
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

from support import lrkit

from lrkit.cli.main import main
from lrkit.core.outputs import RECORD

TRIES = int(os.environ.get("LRKIT_TEST_FAULTS", 2))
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
    """All files but those that record what was run, and when. Shards have random names."""
    found = {}
    for path in sorted(Path(folder).rglob("*")):
        passing = {"log", "tensorboard"} & set(path.parts) or path.suffix in (".log", ".lock")
        passing = passing or path.match(".unpacked/*.*")  # when an archive was last seen
        if path.is_file() and not passing and path.name not in (".lock", ".studied", RECORD):
            if path.suffix == ".shard":
                found.setdefault(f"{path.parent}/shards", set()).add(path.read_bytes())
            elif path.suffix != ".index" and path.name != "feats.scp":
                found[str(path)] = path.read_bytes()
    return found


def differences_after_faults(command, tries):
    """Between an unbroken run in the current folder, and those repeated after a fault."""
    work, rng, differences = Path.cwd(), random.Random(command[0]), {}
    before = shutil.copytree(work, work.with_name("before"))

    def restore():
        for path in work.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(before, work, dirs_exist_ok=True)

    lrkit(*command)  # here, so that the forks need not import or compile anything
    wanted = results(".")
    restore()
    moments = range(int(Command(command).finish().messages.split()[-1]))
    for fault in kill, fill_disk, pause:
        for moment in rng.sample(moments, min(tries, len(moments))):
            restore()
            runs = [Command(command, fault, moment)]
            if fault is pause and runs[0].has_paused():
                runs.append(Command(command).finish())
            runs[0].finish()
            for run in runs:
                assert run.status in (0, 1, -9) and "Traceback" not in run.messages, run.messages
                assert (run.status == 1) == ("error: " in run.messages), run.messages
            if fault is not pause:  # of two runs at once, one must do the work
                lrkit(*command)
            found = results(".")
            if names := {name for name in {*found, *wanted} if found.get(name) != wanted.get(name)}:
                differences[fault.__name__, moment] = names
    return differences
