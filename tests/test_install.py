import json
import os
import shutil
import site
import subprocess
import sys

import pytest
from support import ROOT, program, tiny_options


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_runs_from_prep_to_score_outside_the_checkout(source, tmp_path):
    project, target, git = tmp_path / "project", tmp_path / "site", program("git", "git")
    for name in "lrkit", "recipes":
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", project)
        (package,) = project.glob("dist/*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in ["init"], ["add", "."], [*identity, "commit", "-m", "test"]:
            run(git, *command, cwd=project)
        package = f"git+{project.as_uri()}"
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"
    run(*pip, "--target", target, package)
    shutil.rmtree(project)

    # -S ignores the editable install's .pth file, so only the dependencies are borrowed.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(target), *site.getsitepackages()])
    }

    def lrkit(command, *options):
        installed = sys.executable, "-S", target / "bin/lrkit"
        return run(*installed, *command.split(), *options, cwd=tmp_path, env=environment)

    system = tiny_options("train.epochs=1")
    lrkit("prep demo data --vocabulary 4 --train 8 --dev 2 --test 3")
    lrkit("extract data/train data/dev data/test", *system)
    lrkit("train --train data/train --dev data/dev --out exp/lite", *system)
    lrkit("lm ngram data/train --out lm.arpa")
    lrkit("decode --model exp/lite --lm lm.arpa")
    assert json.loads(lrkit("score --json"))["sentences"] == 3
