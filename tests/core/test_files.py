import pytest

from lrkit.core.errors import LrkitError
from lrkit.core.files import atomic, locked, read_lines, write_text
from lrkit.core.fingerprint import Stamp


def test_an_interrupted_write_leaves_the_old_file_and_no_litter(tmp_path):
    write_text(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "a") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_lines_read_the_same_as_windows_saves_them(tmp_path):
    (tmp_path / "a").write_bytes("\ufeffé 1\r\n\r\n  b 2\t\r\n".encode())
    assert list(read_lines(tmp_path / "a")) == [(1, "é 1"), (3, "b 2")]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_refused_by_name(tmp_path, encoding):
    (tmp_path / "notes").write_bytes("a é".encode(encoding))
    with pytest.raises(LrkitError, match="notes: not UTF-8"):
        list(read_lines(tmp_path / "notes"))


def test_a_directory_has_one_writer_at_a_time(tmp_path):
    with locked(tmp_path), pytest.raises(LrkitError, match="another lrkit"), locked(tmp_path):
        pass


def test_a_stamp_notices_new_inputs_and_changed_outputs(tmp_path):
    output = tmp_path / "out"
    write_text(output, "result")
    stamp = Stamp(tmp_path / "stamp", "inputs", [output])
    assert not stamp.is_current()
    stamp.record()
    assert stamp.is_current()
    assert not Stamp(stamp.path, "other inputs", [output]).is_current()
    write_text(output, "resu")
    assert not stamp.is_current()
