"""One frame of CTC prefix search, compiled, for all the utterances of a batch.

Masses are probabilities, times the language's factors, over the utterance's best one.
"""

import numpy as np

from lrkit.core.kernels import kernel
from lrkit.lm.automaton import ABSENT, SCRAMBLE, slot_of
from lrkit.text.tokens import BLANK

KEY, PARENT_KEY, LAST, NODE, LENGTH = range(5)
"""The columns of `prefixes`. A key is a 64-bit hash of the tokens; nodes lead back through them."""
IN_BLANK, IN_TOKEN, FACTOR = range(3)
"""The columns of `masses`: of paths by their last frame, and what the last token was given."""
TINY = 1e-300


@kernel
def _key_after(key: int, token: int) -> int:
    mixed = (np.uint64(key) + np.uint64(token)) * SCRAMBLE
    return np.int64(mixed ^ mixed >> np.uint64(29))  # type: ignore[return-value]


@kernel
def _likely_tokens(frame: np.ndarray, floor: float, tokens: np.ndarray) -> int:
    """Fills `tokens`, best first, with those above `floor`. Returns how many."""
    count = 0
    for token in range(BLANK + 1, len(frame)):
        if frame[token] >= floor:
            place = min(count, len(tokens) - 1)
            while place and frame[tokens[place - 1]] < frame[token]:
                tokens[place] = tokens[place - 1]
                place -= 1
            tokens[place], count = token, min(count + 1, len(tokens))
            if count == len(tokens):
                floor = frame[tokens[-1]]
    return count


@kernel
def propose(
    frames: np.ndarray,
    now: np.ndarray,
    starts: np.ndarray,
    prefixes: np.ndarray,
    masses: np.ndarray,
    ceilings: np.ndarray,
    factors: np.ndarray,
    kinds: np.ndarray,
    beam: int,
    token_beam: int,
    reach: float,
    rows: np.ndarray,
    tokens: np.ndarray,
    offers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Let each prefix stay for its utterance's frame `now`, and offer those that could grow.

    An offer is left out if even the scorers' `ceilings` would not lift it into the beam, or within
    `reach` of the best. Returns the masses after staying, and where each utterance's offers start.
    """
    stayed, offer_starts, count = np.empty_like(masses), np.zeros(len(now) + 1, np.int64), 0
    slots = 8
    while slots < 8 * beam:
        slots *= 2
    table, used = np.full((slots, 2), ABSENT), np.empty(beam, np.int64)
    likely, chances = np.empty(token_beam, np.int64), np.empty(token_beam)
    children, peaks = np.empty(beam, np.int64), np.empty(len(kinds))
    for row in range(len(kinds)):  # apart, so that the misses of the cache overlap
        peaks[row] = factors[kinds[row], BLANK]
    for utterance in range(len(now)):
        frame, first, stop = frames[now[utterance]], starts[utterance], starts[utterance + 1]
        for row in range(first, stop):
            slot = used[row - first] = slot_of(table, prefixes[row, KEY])
            table[slot, 0], table[slot, 1], children[row - first] = prefixes[row, KEY], row, 0
        blank, worst, best, highest = np.exp(np.float64(frame[BLANK])), np.inf, 0.0, TINY
        for row in range(first, stop):
            last, arriving = prefixes[row, LAST], masses[row, IN_TOKEN]
            either = masses[row, IN_BLANK] + arriving
            parent = table[slot_of(table, prefixes[row, PARENT_KEY]), 1]
            if parent != ABSENT:  # a repeated token needs a blank before it
                direct = masses[parent, IN_TOKEN] * (prefixes[parent, LAST] != last)
                arriving += (masses[parent, IN_BLANK] + direct) * masses[row, FACTOR]
                children[parent - first] |= 1 << (last & 63)
            stayed[row, IN_BLANK] = either * blank
            stayed[row, IN_TOKEN] = arriving * np.exp(np.float64(frame[last]))
            stayed[row, FACTOR] = masses[row, FACTOR]
            total = stayed[row, IN_BLANK] + stayed[row, IN_TOKEN]
            worst, best = min(worst, total), max(best, total)
            highest = max(highest, either * ceilings[row] * peaks[row])
        floor = max(worst if stop - first == beam else 0.0, best * reach, TINY)
        tried = _likely_tokens(frame, np.log(floor / highest), likely)
        for n in range(tried):
            chances[n] = np.exp(np.float64(frame[likely[n]]))
        for row in range(first, stop if tried else first):
            in_blank, last, kind = masses[row, IN_BLANK], prefixes[row, LAST], kinds[row]
            either, needed = in_blank + masses[row, IN_TOKEN], floor / ceilings[row]
            for n in range(tried):
                if either * chances[n] * peaks[row] < needed:
                    break
                token = likely[n]
                mass = (in_blank if token == last else either) * chances[n]
                rows[count], tokens[count], offers[count] = row, token, mass
                is_new = ~children[row - first] >> (token & 63) & 1
                if not is_new and len(frame) > 64:
                    is_new = table[slot_of(table, _key_after(prefixes[row, KEY], token)), 1] < 0
                count += is_new & (mass * factors[kind, token] >= needed)
        offer_starts[utterance + 1] = count
        for row in range(stop - first):
            table[used[row], 1] = ABSENT
    return stayed, offer_starts


@kernel
def _highest(values: np.ndarray, count: int, spare: np.ndarray) -> float:
    """The `count`th highest, by a quickselect without branches. It spoils both arrays."""
    size = len(values)
    while True:
        one, two, three = values[0], values[size // 2], values[size - 1]
        pivot, above, below = max(min(one, two), min(max(one, two), three)), 0, 0
        for n in range(size):
            value = values[n]
            values[above], spare[below] = value, value
            above += value > pivot
            below += value < pivot
        if count <= above:
            size = above
        elif count <= size - below:
            return pivot
        else:
            values, spare, count, size = spare, values, count - (size - below), below


@kernel
def select(
    starts: np.ndarray,
    prefixes: np.ndarray,
    stayed: np.ndarray,
    offer_starts: np.ndarray,
    rows: np.ndarray,
    tokens: np.ndarray,
    offers: np.ndarray,
    factors: np.ndarray,
    gains: np.ndarray,
    beam: int,
    reach: float,
    scales: np.ndarray,
    nodes: np.ndarray,
    node_count: int,
) -> tuple:
    """Keep each utterance's best prefixes, and add the log of the best mass to its scale.

    Returns the new starts, prefixes and masses; each row's parent row, token and gains; and the
    number of nodes.
    """
    utterances = len(offer_starts) - 1
    room = min(utterances * beam, starts[utterances] + offer_starts[-1]) + 1
    kept, masses = np.empty((room, 5), np.int64), np.empty((room, 3))
    parents, added, gained = (
        np.empty(room, np.int64),
        np.zeros(room, np.int64),
        np.zeros((len(gains), room)),
    )
    new_starts, count, most = np.zeros(utterances + 1, np.int64), 0, 0
    for utterance in range(utterances):
        most = max(most, offer_starts[utterance + 1] - offer_starts[utterance])
    totals, values, spare = (
        np.empty(beam + most),
        np.empty(beam + most + 1),
        np.empty(beam + most + 1),
    )
    for utterance in range(utterances):
        first, staying = starts[utterance], starts[utterance + 1] - starts[utterance]
        shift = offer_starts[utterance] - staying
        size, best, within = offer_starts[utterance + 1] - shift, TINY, 0
        for n in range(staying):
            totals[n] = stayed[first + n, IN_BLANK] + stayed[first + n, IN_TOKEN]
        for n in range(staying, size):
            totals[n] = offers[shift + n] * factors[shift + n]
        for n in range(size):
            best = max(best, totals[n])
        floor, ties = max(best * reach, TINY), beam
        for n in range(size):
            values[within] = totals[n]
            within += totals[n] >= floor
        if within > beam:
            floor = _highest(values[:within], beam, spare)
            for n in range(size):
                ties -= totals[n] > floor
        for n in range(size):
            if not (totals[n] > floor or (totals[n] == floor and ties)):  # true for NaN too
                continue
            ties -= totals[n] == floor
            if n < staying:
                row = first + n
                for column in range(5):
                    kept[count, column] = prefixes[row, column]
                masses[count, IN_BLANK] = stayed[row, IN_BLANK] / best
                masses[count, IN_TOKEN] = stayed[row, IN_TOKEN] / best
                masses[count, FACTOR] = stayed[row, FACTOR]
            else:
                row, token = rows[shift + n], tokens[shift + n]
                nodes[node_count, 0], nodes[node_count, 1] = prefixes[row, NODE], token
                kept[count, KEY] = _key_after(prefixes[row, KEY], token)
                kept[count, PARENT_KEY], kept[count, LAST] = prefixes[row, KEY], token
                kept[count, NODE], kept[count, LENGTH] = node_count, prefixes[row, LENGTH] + 1
                masses[count, IN_BLANK], masses[count, IN_TOKEN] = 0, totals[n] / best
                masses[count, FACTOR], added[count] = factors[shift + n], token
                for scorer in range(len(gains)):
                    gained[scorer, count] = gains[scorer, shift + n]
                node_count += 1
            parents[count] = row
            count += 1
        scales[utterance] += np.log(best)
        new_starts[utterance + 1] = count
    steps = parents[:count], added[:count], gained[:, :count]
    return new_starts, kept[:count], masses[:count], steps, node_count


@kernel
def spell(nodes: np.ndarray, node: int, length: int) -> np.ndarray:
    """The tokens that lead to a node."""
    tokens = np.empty(length, np.int64)
    for place in range(length - 1, -1, -1):
        node, tokens[place] = nodes[node, 0], nodes[node, 1]
    return tokens
