"""Packaging. `.ci/install` runs a recipe in a clean environment."""

import json
import os
import shutil
import site
import subprocess
import sys

import pytest
from support import ROOT, program


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(package, target):
    """Returns the contents of the package's files and of its executable."""
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"
    run(*pip, "--target", target, package)
    files = [target / "bin/lrkit", *(target / "lrkit").rglob("*")]
    return {
        path.relative_to(target): path.read_bytes()
        for path in files
        if path.is_file() and path.suffix != ".pyc"
    }


def test_a_wheel_and_git_install_the_same_and_it_runs_outside_the_checkout(tmp_path):
    project, target, git = tmp_path / "project", tmp_path / "site", program("git", "git")
    for name in "lrkit", "recipes":
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, project)
    run(sys.executable, "-m", "build", "--no-isolation", project)
    (wheel,) = project.glob("dist/*.whl")
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], [*identity, "commit", "-m", "test"]:
        run(git, *command, cwd=project)
    assert install(wheel, target) == install(f"git+{project.as_uri()}", tmp_path / "from git")
    shutil.rmtree(project)

    # -S ignores the editable install's .pth file, so only the dependencies are borrowed.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(target), *site.getsitepackages()])
    }

    def lrkit(command, *options):
        installed = sys.executable, "-S", target / "bin/lrkit"
        return run(*installed, *command.split(), *options, cwd=tmp_path, env=environment)

    assert json.loads(lrkit("info lipnet --json"))["parameters"] > 1_000_000
    assert (
        json.loads(lrkit("info --json", target / "lrkit/sync/pretrained"))["parameters"] == 125_824
    )


PYTHON = r"""#!/bin/bash
case "$1 $2" in
  "-m venv") rm -rf "$4" && mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
  "-c "*ensurepip*) [[ VERSION > 3.13 ]] && echo "VERSION $0" ;;
esac
"""


@pytest.mark.parametrize(
    ("installed", "in_venv", "asked", "expected"),
    [
        (["3.14", "3.15"], None, None, "3.14"),
        (["3.15"], None, None, "3.15"),
        (["3.14", "3.15"], "3.12", None, "3.14"),
        (["3.14", "3.15"], "3.15", None, "3.15"),
        (["3.14", "3.15"], "3.14", "python3.15", "3.15"),
    ],
)
def test_set_up_chooses_an_interpreter_that_runs(tmp_path, installed, in_venv, asked, expected):
    def script(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    shutil.copytree(ROOT / "utils", tmp_path / "utils")
    for name in "pyproject.toml", ".python-version":
        shutil.copy(ROOT / name, tmp_path)
    script(tmp_path / "shims/python3.14", "#!/bin/sh\nexit 127\n")  # as pyenv's, without 3.14
    for version in installed:
        script(tmp_path / f"bin/python{version}", PYTHON.replace("VERSION", version))
    for name in "bash", "cat", "cksum", "cp", "dirname", "mkdir", "rm", "tee":
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    if in_venv:
        script(tmp_path / ".venv/bin/python", PYTHON.replace("VERSION", in_venv))
        (tmp_path / ".venv/.installed").write_text("an earlier pyproject.toml")
    environment = {"PATH": f"{tmp_path}/shims:{tmp_path}/bin", "PYTHON": asked or ""}
    run("bash", tmp_path / "utils/setup.sh", env=environment)
    assert (tmp_path / ".venv/bin/python").read_text() == PYTHON.replace("VERSION", expected)
