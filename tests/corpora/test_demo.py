from pathlib import Path

import numpy as np
from support import lrkit

from lrkit.corpora.demo import DemoSettings, _invent_sentences, _invent_words
from lrkit.data.directory import read_data_dir
from lrkit.data.validate import validate
from lrkit.media.audio import SAMPLE_RATE, read_audio
from lrkit.media.video import FRAME_RATE, Video


def test_test_sentences_are_new_but_their_words_are_not(corpus):
    train, test = ({u.text for u in read_data_dir(corpus / "data" / s)} for s in ("train", "test"))
    assert validate(corpus / "data/train") == len(train) == 60
    assert not train & test
    assert set(" ".join(test).split()) <= set(" ".join(train).split())


def test_video_and_audio_follow_the_word_times(corpus):
    utterance = read_data_dir(corpus / "data/test")[0]
    frames = np.array([frame.pixels() for frame in Video(Path(utterance.video))])
    audio = read_audio(Path(utterance.audio), len(frames)).astype(float)
    open_mouth = (frames[:, 30:56, 36:60] < 40).sum((1, 2))
    assert open_mouth[:2].max() < open_mouth.max() / 4
    for _, start, end in utterance.words:
        assert open_mouth[round(start * FRAME_RATE) : round(end * FRAME_RATE)].max() > open_mouth[0]
        assert (
            audio[int(start * SAMPLE_RATE) : int(end * SAMPLE_RATE)].std() > 10 * audio[:800].std()
        )


def test_a_large_vocabulary_is_distinct_and_all_used():
    rng = np.random.default_rng(0)
    settings = DemoSettings(vocabulary=3000, talkers=1, train=1, dev=1, test=1, seed=0)
    words = list(_invent_words(settings, rng)[0])
    assert len(set(words)) == 3000
    assert {word for sentence in _invent_sentences(words, 1000, rng) for word in sentence} == set(
        words
    )


def test_too_few_words_for_the_sentences_is_a_wrong_call(tmp_path):
    assert "too few" in lrkit("prep", "demo", tmp_path, "--vocabulary", 2, status=2).err
