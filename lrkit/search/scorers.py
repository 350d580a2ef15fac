"""Scorers over frame-level outputs (CTC prefixes, word states), the length bonus, and means.

Each recursion over time is linear, so it is one cumulative sum, and the next-token scores of a
beam are one matrix product. All of it stays on the device, for a batch of utterances at once.
"""

from abc import abstractmethod
from collections.abc import Sequence
from math import inf

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lrkit.models.rows import CPU, Groups, on_device
from lrkit.models.scorer import Scorer, State, on_host
from lrkit.text.tokens import BLANK, END

LEAST_LOG = -700.0
"""Stands for minus infinity in a running sum."""


class TableScorer(Scorer):
    """One that works out its scores on the device, for every row at once."""

    @abstractmethod
    def table(self, state: State, tokens: Tensor) -> Tensor:
        """Each row's scores of its own (rows, some) `tokens`, or of all the (tokens,) there are."""

    def score(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        table = self.table(state, torch.tensor(tokens).expand(len(state.bounds), -1))
        return on_host(table)[rows, np.arange(len(rows))]


def table_of(scorer: Scorer, state: State, tokens: Tensor) -> Tensor:
    """As `TableScorer.table`, for any scorer. Unless it `is_exact`, these are only bounds."""
    if isinstance(scorer, TableScorer):
        return scorer.table(state, tokens)
    return pick(on_device(state.row_bounds(), tokens.device), tokens)


def is_exact(scorer: Scorer) -> bool:
    return isinstance(scorer, TableScorer) or type(scorer).score is Scorer.score


def pick(table: Tensor, tokens: Tensor) -> Tensor:
    """Those columns of a table for all tokens, which may have one column for them all."""
    if tokens.ndim == 1 or table.shape[1] == 1:
        return table
    return table.gather(1, tokens.to(table.device))


def _never_rising(rows: int, memory: object) -> State:
    return State(np.zeros((rows, 1)), memory)


def _padded(arrays: Sequence[np.ndarray], device: torch.device, fill: float = -inf) -> Tensor:
    """(time, classes) arrays to (utterances, classes, time), in 64 bits."""
    shape = len(arrays), arrays[0].shape[1], max(map(len, arrays))
    padded = torch.empty(shape, dtype=torch.float64, device=device)
    for rows, frames in zip(padded, arrays, strict=True):
        rows[:, : len(frames)] = on_device(frames, device).T
        rows[:, len(frames) :].fill_(fill)
    return padded


def _occupy(arriving: Tensor, emissions: Tensor) -> Tensor:
    """The log probability of being in a state that loops, after 0, 1, ... `time` frames.

    `arriving` (rows, time + 1) is that of being ready to enter; `emissions` is (rows, time).
    """
    running = F.pad(emissions.clamp_min(LEAST_LOG).cumsum(1), (1, 0))
    inside = running[:, 1:] + (arriving - running)[:, :-1].logcumsumexp(1)
    return F.pad(inside, (1, 0), value=-inf)


def _enter(ready: Tensor, chances: Tensor, owners: np.ndarray, tokens: Tensor) -> Tensor:
    """The log probability of each of `tokens` beginning at any frame.

    `ready` (rows, time) is a log probability, and `chances` (utterances, tokens, time) is not.
    """
    peaks = ready.amax(1, keepdim=True).nan_to_num(neginf=0)
    weights = (ready - peaks).exp_()
    if tokens.ndim == 1:
        groups = Groups(owners, ready.device, with_gaps=True)
        sums = groups.unfold(groups.fold(weights) @ chances[owners[0] : owners[-1] + 1].mT)
    else:
        places = tokens + on_device(owners[:, None] * chances.shape[1], ready.device)
        sums = (F.embedding(places, chances.flatten(0, 1)) * weights[:, None]).sum(2)
    return sums.log_().add_(peaks)


class CtcPrefixScorer(TableScorer):
    """Its memory has each row's utterance, its last token, and these log probabilities:

    per frame, of the prefix and of the prefix then blanks; and of the prefix then anything, then
    nothing, and then its last token again.
    """

    def __init__(
        self,
        log_posteriors: Sequence[np.ndarray],
        barred: Sequence[int] = (),
        device: torch.device = CPU,
    ):
        """`log_posteriors` has each utterance's (time, tokens)."""
        self._device, self._lengths = device, np.array([*map(len, log_posteriors)])
        self._chances = _padded(log_posteriors, device).exp_()
        self._chances.index_fill_(1, on_device(np.array(barred, int), device), 0)
        self._blanks = self._chances[:, BLANK].log()

    def start(self, utterances: int) -> State:
        in_blank = F.pad(self._blanks.cumsum(1), (1, 0))
        paths, certain = torch.stack([in_blank, in_blank], 1), in_blank[:, :1]
        ending = in_blank.gather(1, on_device(self._lengths[:, None], self._device))
        last = np.full(utterances, BLANK)
        memory = np.arange(utterances), last, paths, certain, ending, ending
        return _never_rising(utterances, memory)

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        owners, last, paths = state.memory[0][rows], state.memory[1][rows], state.memory[2]
        numbers = 2 * rows + (last == tokens), owners * self._chances.shape[1] + tokens, owners
        sources, said, utterances, lengths = on_device(
            np.stack([*numbers, self._lengths[owners]]), self._device
        )
        ready = paths.flatten(0, 1).index_select(0, sources)
        emissions = self._chances.flatten(0, 1).index_select(0, said).log_()
        in_token = _occupy(ready, emissions)
        in_blank = _occupy(in_token, self._blanks.index_select(0, utterances))
        either = torch.logaddexp(in_token, in_blank)
        entering = torch.stack([ready, in_blank])[..., :-1] + emissions
        so_far, again = entering.logsumexp(2, keepdim=True)
        paths, ending = torch.stack([either, in_blank], 1), either.gather(1, lengths[:, None])
        return _never_rising(len(rows), (owners, tokens, paths, so_far, ending, again))

    def table(self, state: State, tokens: Tensor) -> Tensor:
        owners, last, paths, so_far, ending, again = state.memory
        tokens = tokens.to(self._device)
        scores = _enter(paths[:, 0, :-1], self._chances, owners, tokens)
        scores = again.where(tokens == on_device(last[:, None], self._device), scores)
        return ending.where(tokens == END, scores).sub_(so_far)


class WordStateScorer(TableScorer):
    """A hidden Markov model over frame labels: each word's parts in order, with silence between.

    Its memory has each row's utterance; per frame, the log probability that the prefix is over; and
    that of the prefix then anything.
    """

    def __init__(
        self, log_posteriors: Sequence[np.ndarray], states: int, device: torch.device = CPU
    ):
        """Each utterance's (time, classes), in the order of `models.recognizer.state_of`."""
        self._device = device
        # Certain silence after an utterance's end changes none of its probabilities.
        self._silence = _padded([frames[:, :1] for frames in log_posteriors], device, 0)[:, 0]
        parts = _padded([frames[:, 1:] for frames in log_posteriors], device)
        self._parts = parts.unflatten(1, (-1, states))
        beginning, self._total = self._futures()
        self._peaks = beginning.amax(1)
        chances = (beginning - self._peaks.nan_to_num(neginf=0)[:, None]).exp_()
        self._chances = F.pad(chances, (0, 0, 1, 0))  # a place for `END`

    def _futures(self) -> tuple[Tensor, Tensor]:
        """Per word and frame, the probability of all paths on from its beginning; and of all."""
        inside = torch.full_like(self._parts[..., 0], -inf)
        between, beginnings = torch.zeros_like(self._silence[:, :1]), []
        for time in reversed(range(self._silence.shape[1])):
            leaving = between[:, None].expand(-1, inside.shape[1], 1)
            onward = torch.cat([inside[..., 1:], leaving], 2)
            inside = self._parts[..., time] + torch.logaddexp(inside, onward)
            beginnings.append(inside[..., 0])
            ways = torch.cat([beginnings[-1], self._silence[:, time, None] + between], 1)
            between = ways.logsumexp(1, keepdim=True)
        return torch.stack(beginnings[::-1], 2), between

    def start(self, utterances: int) -> State:
        over = F.pad(self._silence.cumsum(1), (1, 0))
        return _never_rising(utterances, (np.arange(utterances), over, self._total))

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        owners = state.memory[0][rows]
        chosen, said, utterances = on_device(np.stack([rows, tokens, owners]), self._device)
        inside = state.memory[1][chosen]
        futures = self._chances[utterances, said].log_() + self._peaks[utterances]
        so_far = (inside[:, :-1] + futures).logsumexp(1, keepdim=True)
        for part in self._parts[utterances, said - 1].unbind(1):
            inside = _occupy(inside, part).masked_fill_(F.pad(part.isneginf(), (1, 0)), -inf)
        over = torch.logaddexp(inside, _occupy(inside, self._silence[utterances]))
        return _never_rising(len(rows), (owners, over, so_far))

    def table(self, state: State, tokens: Tensor) -> Tensor:
        (owners, over, so_far), tokens = state.memory, tokens.to(self._device)
        ready = over[:, :-1] + self._peaks[on_device(owners, self._device)]
        scores = _enter(ready, self._chances, owners, tokens)
        return over[:, -1:].where(tokens == END, scores).sub_(so_far)


class LengthBonus(TableScorer):
    """Gives `bonus` for every token. As a weight, a negative one would turn the bounds over."""

    def __init__(self, bonus: float, counts_end: bool = False):
        self.bonus, self._for_end = bonus, bonus * counts_end

    def start(self, utterances: int) -> State:
        return State(np.full((utterances, 1), max(self.bonus, self._for_end)), None)

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        return self.start(len(rows))

    def score(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return np.where(tokens == END, self._for_end, self.bonus)

    def table(self, state: State, tokens: Tensor) -> Tensor:
        scores = torch.full_like(tokens, self.bonus, dtype=torch.float64)
        return scores.masked_fill_(tokens == END, self._for_end).expand(len(state.bounds), -1)


class MeanScorer(TableScorer):
    """The mean of several exact scorers of a clip, such as the CTC heads of an ensemble."""

    def __init__(self, scorers: Sequence[Scorer], as_logits: bool = False):
        """`as_logits` makes each step's mean a distribution again, for bounds that are scores."""
        self._scorers, self._as_logits = scorers, as_logits

    def start(self, utterances: int) -> State:
        return _never_rising(utterances, [scorer.start(utterances) for scorer in self._scorers])

    def extend(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        pairs = zip(self._scorers, state.memory, strict=True)
        return _never_rising(len(rows), [scorer.extend(own, rows, tokens) for scorer, own in pairs])

    def table(self, state: State, tokens: Tensor) -> Tensor:
        if self._as_logits:
            logits = torch.stack([on_device(own.bounds, tokens.device) for own in state.memory])
            return pick(logits.mean(0).log_softmax(1), tokens)
        pairs = zip(self._scorers, state.memory, strict=True)
        return torch.stack([table_of(scorer, own, tokens) for scorer, own in pairs]).mean(0)


def mean_of(scorers: Sequence[Scorer], as_logits: bool = False) -> Scorer:
    return scorers[0] if len(scorers) == 1 else MeanScorer(scorers, as_logits)
