import shutil
from pathlib import Path

import pytest

from lrkit.core.errors import LrkitError, UsageError
from lrkit.core.files import write_text
from lrkit.core.outputs import RECORD, UNFINISHED, replacing, replacing_files


def write(path, text, command="report", **options):
    with replacing(path, command, **options) as temporary:
        temporary.write_text(text)


def write_all(directory, files, **options):
    with replacing_files(directory, "prep", owned=["a/text", "a/ctm"], **options) as new:
        for name, text in files.items():
            write_text(new / name, text)


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != RECORD)
    return {str(path.relative_to(directory)): path.read_text() for path in files}


def test_a_command_replaces_its_own_file_also_in_a_copied_folder(tmp_path):
    write(tmp_path / "a" / "page", "one")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    write(tmp_path / "b" / "page", "two")
    assert contents(tmp_path) == {"a/page": "one", "b/page": "two"}


@pytest.mark.parametrize("origin", ["user", "edited", "other command"])
def test_any_other_file_is_kept_unless_overwritten(tmp_path, origin):
    page = tmp_path / "page"
    if origin == "edited":
        write(page, "ours")
    if origin == "other command":
        write(page, "mine", "lm")
    page.write_text("mine")
    with pytest.raises(UsageError, match=r"page exists.*--overwrite"):
        write(page, "new")
    assert contents(tmp_path) == {"page": "mine"}
    write(page, "new", overwrite=True)
    assert contents(tmp_path) == {"page": "new"}


def test_the_same_content_is_no_conflict_and_is_then_known(tmp_path):
    (tmp_path / "page").write_text("one")
    write(tmp_path / "page", "one")
    write(tmp_path / "page", "two")
    assert contents(tmp_path) == {"page": "two"}


def test_files_are_replaced_together_and_others_stay(tmp_path):
    write_all(tmp_path, {"a/text": "1", "a/ctm": "1", "list": "1"})
    (tmp_path / "a" / "notes").write_text("mine")
    write_all(tmp_path, {"a/text": "2", "list": "2"})
    assert contents(tmp_path) == {"a/text": "2", "a/notes": "mine", "list": "2"}


@pytest.mark.parametrize("name", ["a/text", "a/ctm"])
def test_one_edited_file_keeps_all_as_they_were(tmp_path, name):
    write_all(tmp_path, {"a/text": "1", "list": "1"})
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match=name):
        write_all(tmp_path, {"a/text": "2", "list": "2"})
    assert contents(tmp_path) == {"a/text": "1", "list": "1", name: "mine"}


def test_a_failed_write_changes_nothing_and_names_the_real_file(tmp_path):
    write_all(tmp_path, {"a/text": "1", "list": "1"})
    with pytest.raises(LrkitError, match=f"{tmp_path}/list: cannot write it"):
        write_all(tmp_path, {"a/text": "2", "list/x": "2", "list": "2"})
    assert contents(tmp_path) == {"a/text": "1", "list": "1"}


def test_a_kill_between_two_files_is_marked_and_the_next_run_goes_on(tmp_path, monkeypatch):
    write_all(tmp_path, {"a/text": "1", "a/ctm": "1"})

    def move(path, place):
        if place.name == "text":
            raise KeyboardInterrupt
        path.replace(place)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "move", move)
        with pytest.raises(KeyboardInterrupt):
            write_all(tmp_path, {"a/text": "2", "a/ctm": "2"})
    assert contents(tmp_path) == {"a/text": "1", "a/ctm": "2", f"a/{UNFINISHED}": ""}
    write_all(tmp_path, {"a/text": "3", "a/ctm": "3"})
    assert contents(tmp_path) == {"a/text": "3", "a/ctm": "3"}
