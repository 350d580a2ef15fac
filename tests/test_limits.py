"""What is past a limit of docs/limits.md is refused without the memory that it would take."""

import gzip
import os
import resource
import struct
import zlib
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest

from lrkit.core import files
from lrkit.core.errors import LrkitError
from lrkit.corpora.lrs import read_transcript
from lrkit.data.tables import read_table
from lrkit.experiment.config import load_config
from lrkit.lm.corpus import read_corpus
from lrkit.lm.ngram import Ngram
from lrkit.media import video
from lrkit.media.crop import FacePosition
from lrkit.mining.subtitles import read_cues
from lrkit.scoring.formats import read_trn
from lrkit.search.settings import MAX_BEAM, SearchSettings
from lrkit.text.grammar import read_grammar
from lrkit.text.normalize import TextSettings

SIZES = Path("/proc/self/statm")


@contextmanager
def refused(cause, megabytes=200):
    """The block must raise an LrkitError, with only so much more memory than there is in use."""
    if not SIZES.exists():
        pytest.skip("only Linux enforces a cap on memory")
    used = int(SIZES.read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    with pytest.raises(LrkitError, match=cause):
        resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 10**6, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture(scope="module")
def endless_line(tmp_path_factory):
    """Of 4 GB, most of which take no room on the disk."""
    path = tmp_path_factory.mktemp("limits") / "endless"
    path.write_bytes(b"word " * (files.MAX_LINE // 5 + files.BLOCK))
    os.truncate(path, 4 * 10**9)
    yield path
    path.unlink()


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (read_table, "a line has more than 50,000,000"),
        (lambda path: read_corpus(path, TextSettings()), "a line has more than"),
        (lambda path: read_trn(path, "all"), "a line has more than"),
        (Ngram, "not an LM"),
        (files.read_json, "too large.* 500 MB"),
        (read_cues, "too large.* 50 MB"),
        (lambda path: read_grammar(path, str), "too large.* 20 MB"),
        (FacePosition.read, "too large.* 10 MB"),
        (lambda path: read_transcript(path, Counter()), "too large.* 10 MB"),
        (load_config, "too large.* 100 kB"),
    ],
)
def test_a_line_of_gigabytes_is_not_loaded(endless_line, read, cause):
    with refused(f"endless: {cause}"):
        read(endless_line)


def test_nor_is_one_that_is_packed(tmp_path):
    (tmp_path / "lm.gz").write_bytes(gzip.compress(b"a" * 4_000_000) * 1000)
    with refused("lm.gz: not an LM"):
        Ngram(tmp_path / "lm.gz")


@pytest.mark.parametrize("before", range(12))
@pytest.mark.parametrize("after", ["", "\n", "\r\nb"])
def test_the_longest_line_is_read_wherever_it_lies(tmp_path, monkeypatch, before, after):
    monkeypatch.setattr(files, "MAX_LINE", 20)
    monkeypatch.setattr(files, "BLOCK", 8)
    (path := tmp_path / "a").write_bytes(("\n" * before + "é" * 20 + after).encode())
    assert next(files.read_lines(path)) == (before + 1, "é" * 20)
    path.write_bytes(("\n" * before + "é" * 21 + after).encode())
    with pytest.raises(LrkitError, match="a line has more than 20"):
        list(files.read_lines(path))


def aliases(form):
    rows = (f"k{n + 1}: &k{n + 1} " + form % ", ".join([f"*k{n}"] * 9) for n in range(12))
    return "\n".join(["k0: &k0 {a: 1}", *rows])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (aliases("[%s]"), "over 20,000 values"),
        (aliases("{<<: [%s]}"), "over 20,000 values"),
        ("train: &a {train: *a}", "nested more than 30 deep"),
        ("- " * 5000 + "a", "nested more than 30 deep"),
    ],
    ids=["lists", "merges", "cycle", "depth"],
)
def test_yaml_cannot_swell(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with refused(f"mine.yaml: .*{cause}"):
        load_config(tmp_path / "mine.yaml")
    with refused(f"(?s)--set .*{cause}"):
        load_config("lite", changes=[f"train={text}"])


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (files.read_json, "[" * 10**6, "nested too deeply"),
        (files.read_json, "1" * 10**6, "too many digits"),
        (lambda path: read_grammar(path, str), "a" * 10**6 + "(" * 10**6, "nested"),
        (lambda path: read_trn(path, "all"), "{ " * 10**6 + "(a)", "nested more than 20"),
        (read_cues, "-" * 10**6, "no subtitles"),
        (lambda path: read_transcript(path, Counter()), "\n" * 10**6, "expected a line"),
    ],
    ids=["json", "number", "grammar", "trn", "subtitles", "lrs"],
)
def test_a_million_of_one_sign_are_refused(tmp_path, read, text, cause):
    (tmp_path / "odd").write_text(text)
    with refused(f"odd.*{cause}"):
        read(tmp_path / "odd")


def write_black_png(path, side):
    def chunk(kind, content):
        checksum = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 6, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(bytes(10 * (4 * side + 1))))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b""))


def test_a_picture_over_8k_is_refused(tmp_path):
    write_black_png(tmp_path / "vast.png", 16_000)
    with refused("vast.png: 16000x16000 is larger than 8K"):
        next(iter(video.Video(tmp_path / "vast.png")))


def write_slides(path, seconds):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 1, width=16, height=16)
        frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
        for frame.pts in range(seconds):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["long.mp4", "long.mkv", "long.avi"])
def test_a_long_clip_is_refused_before_its_first_frame(tmp_path, name):
    path = write_slides(tmp_path / name, video.MAX_SECONDS + 10)
    for span in (), (1, 605), (0, 1e308):
        with refused(f"{name}: longer than 600 seconds"):
            next(iter(video.Video(path, *span)))
    assert len(list(video.Video(path, 10))) == video.MAX_SECONDS * video.FRAME_RATE


def test_a_header_alone_does_not_make_a_clip_too_long(tmp_path):
    path = write_slides(tmp_path / "short.mkv", 2)
    claims = (b"\x44\x89\x88" + struct.pack(">d", milliseconds) for milliseconds in (2e3, 9e6))
    path.write_bytes(path.read_bytes().replace(*claims))
    with av.open(path) as container:
        assert container.duration > video.MAX_SECONDS * av.time_base
    assert len(list(video.Video(path))) == 2 * video.FRAME_RATE


def test_every_way_to_set_the_beam_has_its_limit(tmp_path):
    assert SearchSettings().replace(beam=MAX_BEAM).beam == MAX_BEAM
    with refused("beam: .* 2000"):
        SearchSettings().replace(beam=MAX_BEAM + 1)
    with refused("search.beam: .* 2000"):
        load_config("lite", changes=[f"search.beam={10**9}"])
