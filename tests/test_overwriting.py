"""Each command replaces only its own unedited output, unless it is given --overwrite."""

import os
from pathlib import Path

import pytest
from support import lrkit

from lrkit.core.outputs import RECORD
from lrkit.data.directory import read_data_dir

MODEL = "--model exp/lite"
COMMANDS = {
    "lm.txt": ("lm ngram data/train --out lm.txt", "--order 2"),
    "few/text": ("data subset data/test few --count 3", "--seed 1"),
    "all/text": ("data combine all data/test", "data/dev"),
    "times.ctm": (f"align {MODEL} --out times.ctm", "--data data/dev"),
    "said.txt": (f"transcribe VIDEO {MODEL} --out said.txt", "--format json"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_only_an_own_unedited_file_is_replaced(work, name):
    path, video = Path(name), read_data_dir(work / "data/test")[0].video
    first, change = (part.replace("VIDEO", video).split() for part in COMMANDS[name])
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("mine")
    assert name in lrkit(*first, status=2).err and path.read_text() == "mine"
    lrkit(*first, "--overwrite")
    written = path.read_text()
    lrkit(*first, *change)
    assert path.read_text() not in (written, "mine")
    path.write_text(edited := path.read_text() + "corrected\n")
    assert "--overwrite" in lrkit(*first, status=2).err and path.read_text() == edited


def test_an_ngram_of_0_4_0_is_replaced_unless_it_changed_after_its_stamp(work):
    Path(RECORD).unlink()
    times = Path("lm.arpa").stat().st_mtime
    os.utime("lm.arpa", (times + 100, times + 100))
    lrkit("lm", "ngram", "data/dev", "--out", "lm.arpa", status=2)
    os.utime("lm.arpa", (times, times))
    lrkit("lm", "ngram", "data/dev", "--out", "lm.arpa")


def test_a_report_does_not_replace_another_page(work):
    Path("page.html").write_text("mine")
    assert "page.html exists" in lrkit("report", "exp/lite", "--out", "page.html", status=2).err
