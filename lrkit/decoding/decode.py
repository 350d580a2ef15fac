"""Stage 6: transcripts, or a word classifier's guesses, for a data directory."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from lrkit.core.errors import LrkitError, UsageError, some
from lrkit.core.jobs import Jobs
from lrkit.core.log import log
from lrkit.core.slurm import Cluster
from lrkit.decoding.conditions import AS_RECORDED, Conditions, held_out_data
from lrkit.decoding.confidence import Calibration
from lrkit.decoding.directory import N_BEST, UNFIT, WORD_TIMES, Decoding, ShardDecoder
from lrkit.decoding.setups import Choice, Language, StoredSetups
from lrkit.experiment.model_dir import ModelDir
from lrkit.scoring.files import CANDIDATES, HYPOTHESES
from lrkit.search.settings import SearchSettings


def decode(
    model_dir: Path,
    *,
    data: Path | None = None,
    out: Path | None = None,
    lm: Choice = None,
    grammar: Choice = None,
    second_lm: Choice = None,
    lexicon: Choice = None,
    hot_words: Sequence[str] = (),
    n_best: int = 0,
    device: str = "auto",
    changes: Mapping[str, object] = {},
    conditions: Conditions = AS_RECORDED,
    tta: int | None = None,
    jobs: Jobs = None,
    overwrite: bool = False,
) -> Path:
    """Write the hypotheses with their word times and the references. Returns their directory."""
    files = ModelDir(model_dir)
    files.require("recognizer")
    config, copies = files.config, files.config.tta.replace(copies=tta)
    features = held_out_data(files, data, "test", conditions.modality_for(config.model.modality))
    if changes.get("method") == "greedy":
        lm = lm or "none"
    language, settings = StoredSetups(files).choose(lm, grammar, second_lm, lexicon, hot_words)
    settings = settings.replace(**changes)
    _refuse_idle_options(changes, settings, language, n_best)

    def make_job() -> ShardDecoder:  # only if there is work, as torch is slow to import
        from lrkit.decoding.recognizer import TrainedRecognizer
        from lrkit.decoding.shards import decode_shards

        model = TrainedRecognizer(model_dir, device, tta, here=not isinstance(jobs, Cluster))
        return partial(decode_shards, model, features, language, settings, conditions, n_best)

    with Decoding.open(files, features, out, conditions.suffix, overwrite) as decoding:
        log.info("decoding %s with %s, %s", features.directory, language, settings)
        how = settings.plain() | conditions.plain() | {"tta": copies.plain(), "nbest": n_best}
        used = {name: getattr(language, name) for name in ("lm", "second_lm", "grammar", "lexicon")}
        outputs = [HYPOTHESES, WORD_TIMES, *[N_BEST] * bool(n_best)]
        how |= {"hot_words": language.hot_words}
        if calibration := Calibration.of(files):
            how |= {"calibration": calibration.weights}
        found = decoding.update(make_job, device, jobs, how, outputs, language.key, used)
        if unfit := found.get(UNFIT):
            log.warning("the grammar and lexicon allow nothing that fits %s", some(unfit))
    return decoding.path


def _refuse_idle_options(
    changes: Mapping[str, object], settings: SearchSettings, language: Language, n_best: int
) -> None:
    if n_best > (most := 1 if settings.method == "greedy" else settings.beam):
        raise UsageError(f"--nbest {n_best}: this search keeps {most}; give a wider --beam")
    for name, needs, has in (
        ("token_beam", "--search ctc", settings.method == "ctc"),
        ("threshold", "--search ctc", settings.method == "ctc"),
        ("as_espnet", "--search joint", settings.method == "joint"),
        ("second_lm_weight", "--second-lm", language.second_lm),
        ("hot_word_bonus", "--hot-word", language.hot_words),
    ):
        if changes.get(name) and not has:
            raise UsageError(f"--{name.replace('_', '-')} changes nothing without {needs}")


def classify(
    model_dir: Path,
    *,
    data: Path | None = None,
    out: Path | None = None,
    device: str = "auto",
    boundaries: bool | None = None,
    jobs: Jobs = None,
    overwrite: bool = False,
) -> Path:
    """By default without word boundaries, unless the model always had them."""
    model = ModelDir(model_dir)
    chance = model.config.pretrain.boundaries
    boundaries = chance == 1 if boundaries is None else boundaries
    if chance == (0 if boundaries else 1):
        raise UsageError(
            f"{model_dir} never learned to read {'with' if boundaries else 'without'} word "
            f"boundaries, as its pretrain.boundaries is {chance:g}"
        )
    features = held_out_data(model, data, "test", "video")
    if sentences := [u.id for u in features.utterances if len((u.text or "").split()) > 1]:
        raise LrkitError(
            f"{model_dir}: this is a word classifier, and {features.directory} has sentences "
            f"({some(sentences)}); a recognizer is needed for those"
        )

    def make_job() -> ShardDecoder:
        from lrkit.decoding.shards import rank_shards

        return partial(rank_shards, model, features, device, boundaries)

    with Decoding.open(model, features, out, "_boundaries" * boundaries, overwrite) as decoding:
        log.info("classifying %s %s word boundaries",
                 features.directory, "with" if boundaries else "without")  # fmt: skip
        if boundaries and (untimed := [u.id for u in features.kept if not u.words]):
            log.warning("words.ctm has no boundaries for %s", some(untimed))
        decoding.update(
            make_job, device, jobs, {"boundaries": boundaries}, [HYPOTHESES, CANDIDATES]
        )
    return decoding.path
