import hashlib
import io
import json
import random
import zipfile
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from faults import TRIES, differences_after_faults
from support import lrkit

VIDEO = random.Random(0).randbytes(50_000)


@pytest.fixture
def record(server):
    contents = {
        "alignments.zip": {"alignments/s1/bbaf2n.align": b"0 1 sil\n"},
        "s1.zip": {"s1/bbaf2n.mpg": VIDEO, "__MACOSX/s1/._bbaf2n.mpg": b"junk"},
        "s2.zip": {"s2/lgaz9s.mpg": VIDEO, "../escaped": b"x"},
    }
    listing = []
    for name, files in contents.items():
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        server.files[f"/{name}"] = packed.getvalue()
        checksum = f"md5:{hashlib.md5(packed.getvalue()).hexdigest()}"
        listing.append(
            {"key": name, "checksum": checksum, "links": {"self": f"{server.url}/{name}"}}
        )
    server.files["/record"] = json.dumps({"files": listing}).encode()
    return ["--record-url", f"{server.url}/record"]


def test_fetches_talker_1_by_default_and_only_once(server, record, tmp_path):
    lrkit("download", "grid", tmp_path, *record)
    assert (tmp_path / "s1/bbaf2n.mpg").read_bytes() == VIDEO
    assert not list(tmp_path.glob("*.zip*")) and not (tmp_path / "__MACOSX").exists()
    assert "up to date" in lrkit("download", "grid", tmp_path, *record).err
    assert [path for path, _ in server.requests] == ["/record", "/alignments.zip", "/s1.zip"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_any_fault_a_rerun_gives_what_an_unbroken_run_does(record, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    assert not differences_after_faults(["download", "grid", "grid", *record], 3 * TRIES)


def test_a_deleted_clip_is_fetched_again(record, tmp_path):
    lrkit("download", "grid", tmp_path, *record)
    (tmp_path / "s1/bbaf2n.mpg").unlink()
    lrkit("download", "grid", tmp_path, *record)
    assert (tmp_path / "s1/bbaf2n.mpg").read_bytes() == VIDEO


def test_more_talkers_stay_inside_the_folder(record, tmp_path):
    refusal = lrkit("download", "grid", tmp_path / "grid", "--speakers", "1,2", *record, status=1)
    assert "escaped is not a plain file inside the archive" in refusal.err
    assert (tmp_path / "grid/s2/lgaz9s.mpg").exists()
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("have", [20_000, None])
def test_resumes_from_a_partial_file(server, record, tmp_path, ranges, have):
    server.ranges = ranges
    part = server.files["/s1.zip"][:have]
    (tmp_path / "s1.zip.part").write_bytes(part)
    lrkit("download", "grid", tmp_path, *record)
    assert ("/s1.zip", f"bytes={len(part)}-") in server.requests
    assert (tmp_path / "s1/bbaf2n.mpg").read_bytes() == VIDEO


def test_carries_on_after_a_dropped_connection(server, record, tmp_path):
    server.drops = 1
    lrkit("download", "grid", tmp_path, *record)
    half = len(server.files["/alignments.zip"]) // 2
    assert ("/alignments.zip", f"bytes={half}-") in server.requests


@pytest.mark.parametrize(
    ("refusals", "status", "waits"),
    [
        ([(429, "37"), (503, "Thu, 01 Jan 1970 00:02:00 GMT"), (502, "soon")], 0, [37, 20, 8]),
        ([(503, "")] * 4, 1, [0, 3, 8]),
        ([(429, "86400")], 1, []),
        ([(401, "")], 1, []),
    ],
)
def test_waits_as_the_server_asks(server, record, tmp_path, monkeypatch, refusals, status, waits):
    server.refusals, waited = list(refusals), []
    clock = SimpleNamespace(sleep=waited.append, time=lambda: 100)
    monkeypatch.setattr("lrkit.core.download.time", clock)
    lrkit("download", "grid", tmp_path, *record, status=status)
    assert waited == waits and server.agents == {f"lrkit/{version('lrkit')}"}
    assert (tmp_path / "s1/bbaf2n.mpg").exists() == (status == 0)


def test_a_corrupt_archive_is_not_unpacked(server, record, tmp_path):
    server.files["/s1.zip"] = server.files["/s1.zip"].replace(VIDEO[:8], bytes(8))
    assert "checksum" in lrkit("download", "grid", tmp_path, *record, status=1).err
    assert not list(tmp_path.glob("s1*"))


def test_talkers_that_do_not_exist_are_named(record, tmp_path):
    assert "'21'" in lrkit("download", "grid", tmp_path, "--speakers", 21, *record, status=2).err
    assert "s3.zip" in lrkit("download", "grid", tmp_path, "--speakers", 3, *record, status=1).err
