"""Words or phrases that the search should favour, such as names that training lacked."""

from collections.abc import Callable, Collection, Iterable

from lrkit.core.errors import UsageError
from lrkit.lm.automaton import AutomatonScorer
from lrkit.text.lists import several_entries
from lrkit.text.tokens import END, Tokenizer
from lrkit.text.words import spaced


def spell_hot_words(
    phrases: Iterable[str], normalize: Callable[[str], str], tokenizer: Tokenizer
) -> set[str]:
    spelled = {phrase: normalize(phrase) for phrase in phrases}
    for phrase, text in spelled.items():
        if cause := several_entries(phrase):
            raise UsageError(f"{cause}; repeat --hot-word for each, or leave it out of a phrase")
        if not text or not all(map(tokenizer.can_write, text.split())):
            raise UsageError(f"--hot-word '{phrase}': the model has no tokens to write it")
    return set(spelled.values())


class HotWordScorer(AutomatonScorer):
    """Gives 1 for each time that a phrase is said, as whole words.

    Part of it comes with each letter, so that the phrase stays in the beam, and is taken back if
    the phrase is not completed. A place is the longest end of the text that begins a phrase.
    """

    def __init__(self, phrases: Collection[str], tokenizer: Tokenizer):
        self._phrases = {f" {' '.join(spaced(phrase).split())} " for phrase in phrases}
        self._shares = {"": 0.0}
        for phrase in sorted(self._phrases, key=len, reverse=True):  # the shortest counts
            self._shares |= {phrase[: n + 1]: n / (len(phrase) - 1) for n in range(len(phrase) - 1)}
        self._spellings = [
            " " if n == END else spaced(s) for n, s in enumerate(tokenizer.spellings)
        ]
        most_words = max(len(f"x{text}x".split()) for text in self._spellings)
        most_phrases = max(sum(map(phrase.endswith, self._phrases)) for phrase in self._phrases)
        super().__init__(" ", (most_words - 1) * most_phrases + 1.0)  # and the start of another

    def step(self, place: str, token: int) -> tuple[float, str]:
        text, said = place, 0
        for letter in self._spellings[token]:
            if letter != " " or not text.endswith(" "):
                ends = [text[start:] + letter for start in range(len(text) + 1)]
                said += sum(end in self._phrases for end in ends)
                text = next((end for end in ends if end in self._shares), "")
        return said + (self._shares[text] if token != END else 0) - self._shares[place], text
