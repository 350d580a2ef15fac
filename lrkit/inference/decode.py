"""Stage 6: transcripts for every utterance of a data directory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from lrkit.core.cluster import Cluster
from lrkit.core.errors import UsageError, some
from lrkit.core.jobs import Jobs
from lrkit.core.log import log
from lrkit.features.store import FeatureSet
from lrkit.inference.conditions import AS_RECORDED, Conditions
from lrkit.inference.decoding_dir import N_BEST, WORD_TIMES, Decoding
from lrkit.inference.decoding_shards import Shard, Tables, jobs_on
from lrkit.inference.network import TrainedRecognizer
from lrkit.inference.searcher import Searcher
from lrkit.inference.setups import Choice, Language, StoredSetups
from lrkit.inference.timing import time_words
from lrkit.scoring.files import HYPOTHESES
from lrkit.search.hypothesis import Result
from lrkit.search.settings import SearchSettings
from lrkit.text.tokens import Tokenizer

UNFIT = "unfit"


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
    model = TrainedRecognizer(model_dir, device, tta, here=not isinstance(jobs, Cluster))
    features = model.held_out_data(data, "test", conditions)
    if changes.get("method") == "greedy":
        lm = lm or "none"
    language, settings = StoredSetups(model.files).choose(
        lm, grammar, second_lm, lexicon, hot_words
    )
    settings = settings.replace(**changes)
    _refuse_idle_options(changes, settings, language, n_best)

    read = partial(_read, model, features, language, settings, conditions, n_best)
    with Decoding.open(model.files, features, out, conditions.suffix, overwrite) as decoding:
        log.info("decoding %s with %s, %s", features.directory, language, settings)
        how = settings.plain() | conditions.plain() | {"tta": model.tta.plain(), "nbest": n_best}
        used = {name: getattr(language, name) for name in ("lm", "second_lm", "grammar", "lexicon")}
        outputs = [HYPOTHESES, WORD_TIMES, *[N_BEST] * bool(n_best)]
        how |= {"hot_words": language.hot_words}
        found = decoding.update(read, jobs_on(device, jobs), how, outputs, language.key, used)
        if unfit := found.get(UNFIT):
            log.warning("the grammar and lexicon allow nothing that fits %s", some(unfit))
    return decoding.path


def _read(
    model: TrainedRecognizer,
    features: FeatureSet,
    language: Language,
    settings: SearchSettings,
    conditions: Conditions,
    n_best: int,
    shards: Sequence[Shard],
) -> Iterator[Tables]:
    searcher = Searcher(model, language)
    searcher.check(settings)
    for number, shard in enumerate(shards, 1):
        texts, timed, listed, unfit = {}, list[str](), list[str](), list[str]()
        activity, most = f"decoding {number}/{len(shards)}", None if n_best else 1
        encodings = model.encode_all(features, activity, conditions, {u.id for u in shard})
        for name, encoding, results in searcher.search_all(encodings, settings, most):
            texts[name] = searcher.text(results)
            unfit += [] if results else [name]
            words = time_words(model, encoding, results[0].tokens) if results else []
            timed += [word.ctm_line(name) for word in words]
            listed += islice(_entries(name, results, model.tokenizer, settings), n_best)
        yield {HYPOTHESES: texts, WORD_TIMES: timed, N_BEST: listed, UNFIT: unfit}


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


def _entries(
    name: str, results: Sequence[Result], tokenizer: Tokenizer, settings: SearchSettings
) -> Iterator[str]:
    """Tokens can spell one text in several ways, of which the best is listed."""
    by_text: dict[str, Result] = {}
    for result in results:
        if by_text.setdefault(text := tokenizer.decode(result.tokens), result) is result:
            entry = {"id": name, "rank": len(by_text), "text": text, "score": result.score}
            if settings.length_power:
                entry["normalised"] = float(settings.normalise(result.score, len(result.tokens)))
            yield json.dumps(entry | {"shares": result.shares}, ensure_ascii=False)
