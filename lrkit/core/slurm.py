"""Running shards of work as a Slurm job array, through submitit."""

import math
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, Self

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.log import log

FORM = re.compile(r"slurm:([1-9]\d{0,5})((?:,[a-z][\w-]*=[^\s=]+?)*)")
PROGRAMS = "sbatch", "squeue", "scancel", "srun"
"""submitit wants to see srun, though no task runs it."""
MOST_TASKS = 1000
"""Slurm's default limit for an array."""
QUEUE_TRIES = 60
QUEUE_SECONDS, LATE_FILE_SECONDS = 10, 20
"""How often the queue is asked, and how long a result may take to show on a shared disk."""


@dataclass(frozen=True)
class Cluster:
    count: int
    """How many tasks may run at once."""
    options: dict[str, str]
    """For sbatch."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := FORM.fullmatch(text)):
            raise UsageError(
                f"--jobs {text}: expected a number, or slurm:N with sbatch's OPTION=VALUE, "
                "as in slurm:32,partition=cpu,time=2:00:00"
            )
        if not find_spec("submitit"):
            raise LrkitError('Slurm jobs need submitit: pip install "lrkit[slurm]"')
        if missing := [name for name in PROGRAMS if not shutil.which(name)]:
            raise LrkitError(f"--jobs {text}: there is no {some(missing)} here")
        pairs = (option.split("=") for option in re.split(r",(?=[\w-]+=)", match[2])[1:])
        return cls(int(match[1]), {key.replace("-", "_"): value for key, value in pairs})

    def run(self, work: Callable[[Any], Any], shards: Sequence[Any], logs: Path) -> Iterator[Any]:
        """All tasks get their chance before a failure is raised. Only then do their logs stay."""
        logs.mkdir(parents=True, exist_ok=True)
        # Only its owner can write there, as tasks and results travel as pickles.
        folder = Path(tempfile.mkdtemp(prefix="slurm_", dir=logs))
        groups = [shards[first::MOST_TASKS] for first in range(min(len(shards), MOST_TASKS))]
        tasks, failures = self._submit(work, groups, folder), dict[str, str]()
        array = tasks[0].job_id.partition("_")[0]
        log.info("Slurm job %s has %d task%s", array, len(tasks), "s" * (len(tasks) > 1))
        with _cancelling(array):
            for task in _as_they_end(tasks, array):
                if isinstance(outcome := _outcome(task), str):
                    failures[task.job_id] = outcome
                else:
                    yield from outcome
        if failures:
            cause = next(iter(failures.values()))
            raise LrkitError(
                f"of {len(tasks)} Slurm tasks, {some(failures)} failed ({cause}); "
                f"the logs are in {folder}. Run this again to redo only what is missing"
            )
        shutil.rmtree(folder, ignore_errors=True)

    def _submit(self, work: Callable, groups: Sequence[Sequence[Any]], folder: Path) -> list[Any]:
        import submitit

        executor = submitit.SlurmExecutor(folder.resolve())
        # submitit would ask for five minutes, under a key of its own. Some versions of its srun
        # would leave a task only one of its cores.
        executor.update_parameters(
            job_name="lrkit", array_parallelism=self.count, time=None, wckey=None,
            use_srun=False, additional_parameters=self.options,
        )  # fmt: skip
        try:
            return executor.map_array(_run_task, [work] * len(groups), groups)
        except submitit.core.utils.FailedJobError as error:
            shutil.rmtree(folder)
            raise LrkitError(f"Slurm refused the jobs: {_last_line(error)}") from None


def _run_task(work: Callable[[Any], Any], shards: Sequence[Any]) -> list[Any] | str:
    try:
        return [work(shard) for shard in shards]
    except LrkitError as error:
        return str(error)


@contextmanager
def _cancelling(array: str) -> Iterator[None]:
    """Tasks must not go on writing once this process has let go of the lock."""
    stops = (signal.SIGTERM, signal.SIGHUP) if current_thread() is main_thread() else ()
    usual = [stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL]
    for stop in usual:
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except BaseException:
        subprocess.run(["scancel", array], check=False, capture_output=True)
        raise
    finally:
        for stop in usual:
            signal.signal(stop, signal.SIG_DFL)


def _as_they_end(tasks: Sequence[Any], array: str) -> Iterator[Any]:
    """submitit would ask sacct, which a cluster without accounting does not answer."""
    waiting, asked, given_up = list(tasks), time.monotonic(), math.inf
    while waiting and time.monotonic() < given_up:
        time.sleep(0.5)
        ended = [task for task in waiting if task.paths.result_pickle.exists()]
        waiting = [task for task in waiting if task not in ended]
        yield from ended
        if time.monotonic() > asked + QUEUE_SECONDS and given_up == math.inf:
            asked = time.monotonic()
            given_up = math.inf if _is_queued(array) else asked + LATE_FILE_SECONDS
    yield from waiting


def _is_queued(array: str) -> bool:
    """A controller that does not answer may only be busy. --all shows hidden partitions."""
    command = ["squeue", "--noheader", "--all", "--me", "--format=%F"]
    for _ in range(QUEUE_TRIES):
        queue = subprocess.run(command, check=False, capture_output=True, text=True)
        if not queue.returncode:
            return array in queue.stdout.split()
        time.sleep(QUEUE_SECONDS)
    raise LrkitError(f"Slurm does not answer: {_last_line(queue.stderr)}")


def _outcome(task: Any) -> list[Any] | str:
    """Its results, or why there are none."""
    if not task.paths.result_pickle.exists():
        return "it was cancelled or killed, perhaps for its time or memory"
    try:
        return task.result()
    except RuntimeError as error:
        return _last_line(str(error).partition("\n------")[2].partition("\n-----")[0] or error)


def _last_line(error: object) -> str:
    return str(error).strip().rpartition("\n")[2]
