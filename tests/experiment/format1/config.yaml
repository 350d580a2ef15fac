seed: 0
crop:
  mode: fixed
  width: 16
  height: 12
  colour: false
  span: 1.25
  drop: 0.08
  face:
    frame: [96, 80]
    mouth: [48.0, 40.0]
    eye_distance: 48.0
text: {case: lower, punctuation: strip}
tokens: {unit: word, size: 5000}
model:
  members: 1
  width: 16
  frontend:
    kind: motion_conv
    layers:
    - [6, 3, 2]
    - [8, 3, 2]
    dropout: 0.0
  encoder: {kind: temporal_conv, layers: 1, reach: 2, expansion: 2, recurrent: true,
    dropout: 0.1}
  ctc: true
  decoder: {kind: transformer, layers: 1, heads: 4, feed_forward: 16, dropout: 0.1}
  word_states: 3
augment: {mirror: 0.0, shift: 0.04, rotate: 3.0, zoom: 0.05, speed: 0.15, trim: 0.9,
  trim_margin: 0.4, swap_words: 1.0, swapped_copies: 1}
pretrain:
  epochs: 1
  batch_frames: 400
  optimizer: {kind: muon, learning_rate: 0.006, weight_decay: 0.05, warmup: 0.08,
    clip_norm: 5.0}
  select: loss
  average: 1
  checkpoint_minutes: 10.0
  words: 500
  context: 0.08
  backend: {kind: temporal_conv, layers: 2, reach: 2, expansion: 2, recurrent: false,
    dropout: 0.1}
train:
  epochs: 3
  batch_frames: 160
  optimizer: {kind: muon, learning_rate: 0.006, weight_decay: 0.05, warmup: 0.08,
    clip_norm: 5.0}
  select: loss
  average: 4
  checkpoint_minutes: 10.0
  loss: {ctc: 0.5, attention: 1.0, label_smoothing: 0.04, word_states: 0.7, sound: 8.0}
  max_frames: 600
lm:
  epochs: 8
  batch_frames: 200
  optimizer: {kind: adamw, learning_rate: 0.005, weight_decay: 0.01, warmup: 0.08,
    clip_norm: 5.0}
  select: loss
  average: 1
  checkpoint_minutes: 10.0
  network: {width: 128, layers: 1, dropout: 0.1}
search: {method: joint, beam: 8, ctc_weight: 0.3, state_weight: 0.3, lm_weight: 0.3,
  length_bonus: 0.0}
