"""ESPnet's BatchBeamSearch with the weights of an lrkit decoder, for tests and benchmarks."""

from types import SimpleNamespace

import torch
from espnet.nets.batch_beam_search import BatchBeamSearch
from espnet.nets.scorers.ctc import CTCPrefixScorer
from espnet.nets.scorers.length_bonus import LengthBonus as PeerLengthBonus
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder

from lrkit.models.decoders.settings import TransformerDecoderSettings
from lrkit.models.stream import Stream, as_batch
from lrkit.search.hypothesis import WeightedScorers
from lrkit.search.joint import joint_search
from lrkit.search.scorers import CtcPrefixScorer, LengthBonus
from lrkit.text.tokens import END


def random_decoder(layers, width, heads, feed_forward, tokens):
    settings = TransformerDecoderSettings(
        layers=layers, heads=heads, feed_forward=feed_forward, source_positions=False,
        scale_embedding=True, norm_epsilon=1e-12,
    )  # fmt: skip
    return settings.build(1, width, tokens).eval()


def copy_decoder(ours):
    first, (tokens, width) = ours.layers[0], ours.embedding.weight.shape
    sizes = first.self_attention.heads, first.feed_forward[0].out_features, len(ours.layers)
    theirs = TransformerDecoder(tokens, width, *sizes).eval()
    pairs = [(theirs.embed[0], ours.embedding), (theirs.after_norm, ours.norm)]
    pairs.append((theirs.output_layer, ours.output))
    for peer, own in zip(theirs.decoders, ours.layers, strict=True):
        pairs += zip((peer.norm1, peer.norm2, peer.norm3), own.norms, strict=True)
        pairs += zip(
            (peer.feed_forward.w_1, peer.feed_forward.w_2), own.feed_forward[::2], strict=True
        )
        for target, source in (
            (peer.self_attn, own.self_attention),
            (peer.src_attn, own.source_attention),
        ):
            pairs += [(target.linear_q, source.query), (target.linear_out, source.merge)]
            for half, linear in enumerate((target.linear_k, target.linear_v)):
                joined = source.key_value.state_dict()
                linear.load_state_dict({name: both.chunk(2)[half] for name, both in joined.items()})
    for target, source in pairs:
        target.load_state_dict(source.state_dict())
    return theirs


@torch.no_grad()
def search_with_espnet(decoder, utterances, beam, ctc_weight, bonus):
    """`utterances` are (time, width) encodings with their (time, tokens) CTC log posteriors."""
    tokens, lists = decoder.output_layer.out_features, []
    weights = {"decoder": 1 - ctc_weight, "ctc": ctc_weight, "length_bonus": bonus}
    ranked_by = "full" if ctc_weight < 1 else None  # as its own inference script does
    for hidden, frames in utterances:
        head = SimpleNamespace(log_softmax=lambda _, frames=frames: torch.tensor(frames)[None])
        scorers = {"decoder": decoder, "ctc": CTCPrefixScorer(head, END)}
        scorers["length_bonus"] = PeerLengthBonus(tokens)
        search = BatchBeamSearch(
            scorers, weights, beam, tokens, END, END, pre_beam_score_key=ranked_by
        )
        found = ((h.yseq.tolist(), float(h.score)) for h in search(hidden)[:beam] if h.score > -1e8)
        lists.append([(tuple(t for t in said if t != END), score) for said, score in found])
    return lists


def search_with_lrkit(decoder, utterances, beam, ctc_weight, bonus, as_espnet=True):
    streams = [Stream(h[None], torch.ones(1, len(h), dtype=bool), h[None]) for h, _ in utterances]
    scorers = {
        "attention": (1 - ctc_weight, decoder.scorer([as_batch(streams)])),
        "ctc": (ctc_weight, CtcPrefixScorer([frames for _, frames in utterances])),
        "length": (1, LengthBonus(bonus, counts_end=as_espnet)),
    }
    weighted, lengths = (
        WeightedScorers(scorers, decoder.output.out_features),
        [len(h) for h, _ in utterances],
    )
    lists = joint_search(weighted, beam, lengths, as_espnet=as_espnet)
    return [[(result.tokens, result.score) for result in results] for results in lists]
