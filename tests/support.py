"""Helpers for tests."""

import atexit
import contextlib
import functools
import io
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from lrkit.cli.main import main
from lrkit.experiment.config import RECIPES, load_config
from lrkit.text.tokens import END

ROOT = Path(__file__).parents[1]
INSTALLED = Path(sys.executable).parent
SYSTEMS = sorted(p.stem for p in RECIPES.glob("*.yaml") if not re.search("kws|sync", p.stem))
PUBLISHED = [name for name in SYSTEMS if name != "lite"]
TINY = [
    "crop={width: 24, height: 16}",
    "model={members: 1, width: 48, encoder: {layers: 3}}",
    "model.frontend.layers=[[12, 3, 2], [24, 3, 2]]",
    "model.decoder.feed_forward=48",
    "augment={mirror: 0, rotate: 2, shift: 0.02}",
    "pretrain.epochs=1",
    "train={epochs: 16, batch_frames: 160}",
    "lm={epochs: 2, network: {width: 32}}",
]


def tiny_config(*changes):
    return load_config("lite", "small", [*TINY, *changes])


def tiny_options(*changes):
    sets = [part for change in (*TINY, *changes) for part in ("--set", change)]
    return ["--config", "lite", "--size", "small", *sets]


def require(available, reason):
    """Users may lack a reference or the real clips. CI may not."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return available


def program(name, source):
    return require(shutil.which(name), f"needs {name}, from {source}")


def ffmpeg(*arguments):
    command = [program("ffmpeg", "Debian's ffmpeg"), "-nostdin", "-v", "error", "-y", *arguments]
    subprocess.run(command, check=True)
    return arguments[-1]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def lrkit(*arguments, status=0):
    """Run a command in this process, and check its exit status."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):  # noqa: SIM117
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
    assert (stop.value.code or 0) == status, err.getvalue()
    return Outcome(status, out.getvalue(), err.getvalue())


@functools.cache
def _forking_lrkit():
    """A folder with an `lrkit` that starts at once; see fork_server.py."""
    folder = Path(tempfile.mkdtemp())  # pytest's folders can be too long for a socket's name
    atexit.register(shutil.rmtree, folder)
    script, address = str(ROOT / "tests/fork_server.py"), str(folder / "socket")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [sys.executable, script, "serve", str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    atexit.register(server.communicate)
    call = shlex.join([sys.executable, "-S", script, "call", address])
    (folder / "lrkit").write_text(f'#!/bin/sh\nexec {call} "$@"\n')
    (folder / "lrkit").chmod(0o755)
    return folder


def recipe(name, work, *options, status=0, path=None):
    """Run a recipe: without `work`, the current directory's, in its own folder.

    `path` is the folder of the `lrkit` to use, such as INSTALLED for the real executable.
    """
    search = f"{path or _forking_lrkit()}:{INSTALLED}:{os.environ['PATH']}"
    script = [ROOT / "egs" / name / "run.sh", "--work", work] if work else [f"egs/{name}/run.sh"]
    command, environment = ["bash", *script, *map(str, options)], os.environ | {"PATH": search}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == status, run.stderr
    return run.stdout + run.stderr


def write_files(directory, **files):
    """A keyword's last `_scp` or `_ctm` stands for its extension."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        name = name.replace("_scp", ".scp").replace("_ctm", ".ctm")
        (directory / name).write_bytes(text.encode())
    return directory


def random_log_posteriors(rng, frames, classes):
    return np.log(rng.dirichlet(np.full(classes, 0.6), frames) + 1e-300)


def sentence_score(scorer, tokens):
    state, total, row = scorer.start(1), 0.0, np.zeros(1, int)
    for token in np.array([*tokens, END])[:, None]:
        score = scorer.score(state, row, token)[0]
        assert score <= state.row_bounds()[0, token[0] % state.bounds.shape[1]] + 1e-5
        total += score
        if token != END and total > -np.inf:
            state = scorer.extend(state, row, token)
    return total


class FileServer(ThreadingHTTPServer):
    """Serves `files` on loopback. The first `drops` replies for archives break off half way.

    The first requests are refused with each of `refusals`: a status and a Retry-After.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.requests, self.drops, self.ranges = {}, [], 0, True
        self.refusals, self.agents = [], set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers.get("Range")
        server.requests.append((self.path, wanted))
        server.agents.add(self.headers["User-Agent"])
        if server.refusals:
            status, retry_after = server.refusals.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            return self.end_headers()
        if self.path not in server.files:
            return self.send_error(404)
        start = int(wanted[6:-1]) if wanted and server.ranges else 0
        if not (body := server.files[self.path][start:]):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if server.drops and self.path.endswith(".zip"):
            server.drops -= 1
            body = body[: len(body) // 2]
        return self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def assert_kaldi_would_accept(directory):
    """The rules of Kaldi's validate_data_dir.sh, checked without lrkit's own readers."""

    def rows(name):
        content = (directory / name).read_bytes()
        assert content.endswith(b"\n") and b"\r" not in content
        fields = [line.split() for line in content.splitlines()]
        assert [row[0] for row in fields] == sorted({row[0] for row in fields}), name
        return fields

    def keys(name):
        return [row[0] for row in rows(name)]

    speakers, utterances = rows("utt2spk"), keys("utt2spk")
    assert speakers == sorted(speakers, key=lambda row: (row[1], row[0]))
    assert speakers == [[name, speaker] for speaker, *names in rows("spk2utt") for name in names]
    assert not {b"<s>", b"</s>", b"#0"} & {word for row in rows("text") for word in row}
    present = {path.name for path in directory.iterdir()}
    for name in present & {"text", "segments", "feats.scp", "utt2dur", "utt2num_frames"}:
        assert keys(name) == utterances, name
    for name in present & {"spk2gender", "cmvn.scp"}:
        assert keys(name) == keys("spk2utt"), name
    if "utt2num_frames" in present:
        assert all(int(frames) > 0 for _, frames in rows("utt2num_frames"))
    recordings = utterances
    if "segments" in present:
        assert all(0 <= float(start) < float(end) for _, _, start, end in rows("segments"))
        recordings = sorted({row[1] for row in rows("segments")})
    assert "wav.scp" not in present or keys("wav.scp") == recordings


def pad_to_one_size_and_time(*videos):
    """As clips of one length often are when they have been unzipped. Players skip the zeros."""
    size = max(Path(video).stat().st_size for video in videos)
    for video in videos:
        os.truncate(video, size)
        os.utime(video, (1e9, 1e9))
