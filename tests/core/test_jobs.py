"""Shards, in local processes and as Slurm job arrays.

Slurm's commands are played by small scripts. With LRKIT_TEST_SLURM set, the real ones are used.
"""

import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from support import lrkit, tiny_config, tiny_options

from lrkit.core.errors import LrkitError
from lrkit.core.jobs import run_jobs
from lrkit.core.slurm import Cluster
from lrkit.decoding.recognizer import TrainedRecognizer
from lrkit.features.store import FeatureSet

SBATCH = r"""#!/bin/bash
cp "$1" "${script:=$(dirname "$0")/script$$}"
grep -q 'partition=nowhere' "$1" && echo "sbatch: error: invalid partition" >&2 && exit 1
last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
echo $$ >"$(dirname "$0")/queue"
{
  for task in $(seq 0 "${last:-0}"); do
    env SLURM_JOB_ID=$$ ${last:+SLURM_ARRAY_JOB_ID=$$ SLURM_ARRAY_TASK_ID=$task} bash "$script"
  done
  : >"$(dirname "$0")/queue"
} &>/dev/null &
echo "Submitted batch job $$"
"""
SQUEUE = r"""#!/bin/bash
# As if every partition were hidden.
if [[ " $* " == *" --all "* ]]; then cat "$(dirname "$0")/queue"; fi
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setattr("lrkit.core.slurm.QUEUE_SECONDS", 0)
    monkeypatch.setattr("lrkit.core.slurm.LATE_FILE_SECONDS", 0.1)
    if not os.environ.get("LRKIT_TEST_SLURM"):
        (folder := tmp_path / "bin").mkdir()
        scripts = {"sbatch": SBATCH, "squeue": SQUEUE, "scancel": "#!/bin/sh\n", "srun": ""}
        for name, text in scripts.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def test_tasks_that_fail_or_die_are_named_after_the_others_have_given_their_results(
    slurm, tmp_path
):
    jobs = Cluster.parse("slurm:2,time=0:05:00,cpus-per-task=1")
    shards, results = ["6 * 7", "1 / 0", "__import__('os')._exit(9)", "'last'"], []
    with pytest.raises(LrkitError, match=r"of 4 Slurm tasks, \d+_1, \d+_2 failed .ZeroDivision"):
        results.extend(run_jobs(eval, shards, jobs, tmp_path / "log"))
    assert results == [42, "last"] and list((tmp_path / "log").iterdir())


def test_wrong_jobs_are_refused(slurm, work):
    extract = partial(lrkit, "extract", "data/dev", "--config", "syncnet", "--jobs")
    for wrong in "0", "slurm", "slurm:2,time", "many":
        assert "expected a number, or slurm:N" in extract(wrong, status=2).err
    assert "invalid partition" in extract("slurm:2,partition=nowhere", status=1).err.lower()


def test_slurm_extracts_what_one_job_does(slurm, work):
    def features():
        return FeatureSet(Path("data/train"), tiny_config().crop).fingerprint

    before = features()
    lost = sorted(Path("data/train/feats").glob("*/*.shard"))[0]
    lost.unlink()
    assert (
        "has 1 task\n" in lrkit("extract", "data/train", *tiny_options(), "--jobs", "slurm:4").err
    )
    assert features() == before and not list(Path("data/train/log").glob("slurm*"))


def test_decoding_is_the_same_in_any_jobs_and_only_failed_shards_are_redone(
    slurm, work, monkeypatch
):
    def decode(out, *options, status=0):
        options += "--lm", "lm.arpa", "--nbest", 2, "--out", out
        return lrkit("decode", "--model", "exp/lite", *options, status=status).err

    def fail_second(model, features, activity, *rest):
        if activity.startswith("decoding 2"):
            raise LrkitError("out of memory")
        return encode_all(model, features, activity, *rest)

    monkeypatch.setattr("lrkit.decoding.directory.LEAST_SHARD", 4)
    encode_all = TrainedRecognizer.encode_all
    decode("single")
    with monkeypatch.context() as patch:
        patch.setattr(TrainedRecognizer, "encode_all", fail_second)
        decode("local", status=1)
    shutil.copytree("local", "slurm")
    assert "1 of 3 shards are done" in decode("local", "--jobs", 2)
    (done,) = Path("slurm").glob(".shards/*/0.json")
    done.with_name("1.json").write_text("{}")
    done.with_name("2.json").write_text(done.read_text()[:50])
    assert "1 of 3 shards are done" in decode("slurm", "--jobs", "slurm:1")
    for name in "text", "ctm", "nbest.jsonl":
        assert len({Path(out, name).read_bytes() for out in ("single", "local", "slurm")}) == 1
