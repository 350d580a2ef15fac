# TM-seq2seq (Afouras et al., 2018): TM-CTC's front ends, encoders and training, with a decoder.
base: tm_ctc

model:
  fusion: null
  ctc: false
  decoder: {kind: transformer, layers: 6, heads: 8, feed_forward: 2048, source_positions: false}

search: {method: joint, beam: 35, lm_weight: 0.1, length_power: 0.7, length_offset: 5}
tta: {average: logits}

small:
  model:
    encoder: {layers: 3}
    fusion: null
    decoder: {layers: 1, heads: 4, feed_forward: 256}
  train: {epochs: 20}
  search: {beam: 6}
  tta: {copies: 1}
