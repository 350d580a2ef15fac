import os
import subprocess
import sys

import pytest
from support import lrkit

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from lrkit.cli.main import app
for command in sys.argv[1:]:
    app(command.split(), standalone_mode=False)
"""


def test_commands_that_run_no_network_need_no_torch(work):
    lrkit("decode", "--model", "exp/lite")
    commands = [
        "--help", "score", "info exp/lite", "results exp/lite", "decode --model exp/lite",
        "suggest --init exp/lite --train data/train",
        "extract data/dev --config kws --size small --jobs 1",
    ]  # fmt: skip
    run = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *commands], capture_output=True)
    assert not run.returncode, run.stderr
    assert b"parameters: " in run.stdout and b"| `lite` |" in run.stdout


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("score", 1, "stage 6"),
        ("score a b", 1, "a: No such file"),
        ("extract nowhere --config lite", 1, "stage 1"),
        ("extract nowhere --config lyte", 2, "lite"),
        ("extract nowhere", 2, "--config"),
        ("decode --model nowhere", 1, "no such model directory"),
        ("decode --model .", 1, "not a model directory"),
        ("transcribe a.mp4 --model . --device tpu", 2, "no device 'tpu'"),
        ("lm ngram absent --out lm.arpa", 1, "absent: No such file"),
    ],
)
def test_failures_say_what_to_do(command, status, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = lrkit(*command.split(), status=status)
    assert cause in outcome.err and not outcome.out


def test_the_doctor_names_what_is_wrong(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    report = lrkit("doctor").out
    assert "ok      networks        torch" in report
    assert "absent  KenLM           ARPA files are read without it" in report
    (damaged := tmp_path / "landmarks.dat").write_text("cut off")
    monkeypatch.setenv("LRKIT_LANDMARK_MODEL", str(damaged))
    assert f"broken  face models     {damaged}" in lrkit("doctor", status=1).out


def test_names_and_text_in_any_script_work_in_an_ascii_locale(tmp_path):
    (text := tmp_path / "tëxt").write_text("ü1 привет мир\n", encoding="utf-8")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "lrkit", "score", text, text, "--show-id", "ü1"]
    run = subprocess.run(command, env=os.environ | plain, capture_output=True, check=True)
    assert "привет" in run.stdout.decode()
