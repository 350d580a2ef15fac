"""Packaging. `.ci/install` runs a recipe in a clean environment."""

import json
import os
import shutil
import site
import subprocess
import sys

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
