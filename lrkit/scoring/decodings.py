"""Which data a decoding is of, and keeping its references those of that data."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.files import locked, read_json
from lrkit.core.log import log
from lrkit.core.outputs import UNFINISHED, is_own, replacing_files, written_with
from lrkit.data.directory import Utterance, read_data_dir
from lrkit.data.tables import read_table, write_table
from lrkit.scoring.files import HYPOTHESES, REFERENCE, REPORTS, SPEAKERS, SUBSETS, is_earlier_report
from lrkit.text.normalize import TextSettings
from lrkit.text.plain_yaml import read_yaml

SETTINGS, STAMP = "settings.json", ".stamp"
FROM_DATA = SPEAKERS, REFERENCE, SUBSETS


def find_decoding(given: Path | None, experiments: Path = Path("exp")) -> Path:
    """Check the given directory or, without one, take the newest decoding under `experiments`."""
    if given:
        if not ((given / REFERENCE).exists() or (given / SETTINGS).exists()):
            raise UsageError(f"{given} is not a decoding with references; give both REF and HYP")
        return given
    found = [path.parent for path in experiments.glob(f"**/{REFERENCE}")]
    found = [folder for folder in found if folder.suffix != ".tmp"]
    if not (found := [folder for folder in found if (folder / HYPOTHESES).exists()]):
        raise LrkitError(
            f"no decoding under {experiments}/; run `lrkit decode` (stage 6), or give REF and HYP"
        )
    newest = max(found, key=lambda folder: (folder / HYPOTHESES).stat().st_mtime_ns)
    log.info("scoring the newest decoding, %s", newest)
    return newest


def origin(decoding: Path, data: Path, rule: TextSettings) -> dict[str, object]:
    """For its settings. The relative place holds if both move, the other if the decoding does."""
    data = data.resolve()
    return {"places": [os.path.relpath(data, decoding.resolve()), str(data)], "text": rule.plain()}


def data_of(decoding: Path) -> Path | None:
    """Where its data directory is now. None if it has moved or gone."""
    settings, decoding = _settings(decoding), decoding.resolve()
    places = [decoding / place for place in settings.get("places", ())]
    if not places and (data := settings.get("data")) and (model := settings.get("model")):
        # Version 0.4.0 stored both as they were typed, in a directory that it did not note.
        if decoding.parent.name == Path(model).name:
            places.append(decoding.parent / os.path.relpath(data, model))
        places += [folder / data for folder in (*decoding.parents, Path.cwd())]
    if not (found := next((p.resolve() for p in places if (p / SPEAKERS).is_file()), None)):
        return None
    return found.relative_to(Path.cwd()) if found.is_relative_to(Path.cwd()) else found


def is_of(decoding: Path, data: Path) -> bool:
    """Also if there is no decoding yet. Data that has moved is known by its utterances."""
    if found := data_of(decoding):
        return found.samefile(data)
    stored = decoding / SPEAKERS
    return not stored.exists() or read_table(stored).keys() == read_table(data / SPEAKERS).keys()


def reference_tables(
    utterances: Sequence[Utterance], rule: TextSettings
) -> dict[str, dict[str, str]]:
    """What a decoding keeps of its data, by file name."""
    tables = {
        SPEAKERS: {u.id: u.speaker for u in utterances},
        REFERENCE: {u.id: rule.normalize(u.text) for u in utterances if u.text is not None},
        SUBSETS: {u.id: u.subset for u in utterances if u.subset},
    }
    return {name: table for name, table in tables.items() if table}


def update_references(decoding: Path, data: Path | None = None, overwrite: bool = False) -> None:
    """Make them those that its data has now. `data` says which that must be, or where it went."""
    if (decoding / UNFINISHED).exists():
        raise LrkitError(f"{decoding}: writing it was interrupted; run `lrkit decode` again")
    found = data_of(decoding)
    if data and found and data.exists() and not found.samefile(data):
        raise LrkitError(f"{decoding} is a decoding of {found}, not of {data}")
    if not (data := data or found):
        if named := _settings(decoding).get("data"):
            log.warning("its data is no longer at %s, so the references are those of the time of "
                        "decoding; say where it is with --data", named)  # fmt: skip
        return
    tables = reference_tables(read_data_dir(data), _text_rule(decoding))
    if REFERENCE not in tables:
        raise LrkitError(f"{data} has no `text`, so {decoding} has no references; give REF and HYP")
    log.info("the references are those of %s", data)
    stored = {name: read_table(p) for name in FROM_DATA if (p := decoding / name).exists()}
    if stored == tables:
        return
    read = stored.get(SPEAKERS, {}).keys() | read_table(decoding / HYPOTHESES).keys()
    if added := sorted(tables[SPEAKERS].keys() - read):
        raise LrkitError(
            f"{data} has utterances that {decoding} lacks ({some(added)}); "
            "run `lrkit extract` and `decode` (stages 2 and 6) again"
        )
    vouch = written_with(decoding / STAMP)
    with locked(decoding):
        with replacing_files(decoding, "decode", overwrite, owned=FROM_DATA, vouch=vouch) as new:
            for name, table in tables.items():
                write_table(new / name, table)
        discard_reports(decoding)


def discard_reports(decoding: Path) -> None:
    """They are out of date. Any that was edited stays."""
    for path in list((decoding / REPORTS).rglob("result.*")):
        if is_own(path, "score") or is_earlier_report(path):
            path.unlink()


def _settings(decoding: Path) -> dict[str, Any]:
    """A keyword test of version 0.4.0 names its model and data among its results."""
    paths = (path for name in (SETTINGS, "result.json") if (path := decoding / name).is_file())
    settings = next(map(read_json, paths), None)
    return settings if isinstance(settings, dict) else {}


def _text_rule(decoding: Path) -> TextSettings:
    """Version 0.4.0 left it in the model's config."""
    if "text" in (settings := _settings(decoding)):
        return TextSettings.parse(settings["text"], decoding / SETTINGS)
    for model in decoding.resolve().parent, Path(settings.get("model", decoding)):
        if (config := model / "config.yaml").is_file():
            return TextSettings.parse(read_yaml(config).get("text", {}), config)
    return TextSettings()
