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
  anchor: eyes
text: {case: lower, punctuation: strip, apostrophes: inner}
tokens: {unit: word, size: 5000, published: null}
model:
  members: 1
  modality: video
  width: 16
  frontend:
    kind: motion_conv
    pixels: clip
    layers:
    - [6, 3, 2]
    - [8, 3, 2]
    dropout: 0.0
  audio_frontend: {kind: spectral, features: magnitudes, stacked: true}
  encoder: {kind: temporal_conv, layers: 1, reach: 2, expansion: 2, recurrent: true,
    dropout: 0.1}
  fusion: null
  ctc: true
  decoder: {kind: transformer, layers: 1, heads: 4, feed_forward: 16, dropout: 0.1,
    source_positions: true, scale_embedding: false, norm_epsilon: 1.0e-05}
  word_states: 3
augment:
  mirror: 0.0
  shift: 0.04
  rotate: 3.0
  zoom: 0.05
  speed: 0.15
  trim: 0.9
  trim_margin: 0.4
  swap_words: 1.0
  swapped_copies: 1
  drop_frames: 0.0
  double_frames: 0.0
  time_masks: 0.0
  time_mask_seconds: 0.4
  noise:
    kind: babble
    snr: [0.0]
    chance: 0.0
  modality_dropout: 0.0
  av_shift: 0
pretrain:
  epochs: 1
  batch_frames: 400
  batches_per_step: 1
  compile: false
  optimizer:
    kind: muon
    learning_rate: 0.006
    weight_decay: 0.05
    betas: [0.9, 0.999]
    recurrent: false
    warmup: 0.08
    schedule: linear
    plateau: {after: 2, unit: epochs, watch: dev, factor: 0.5, floor: 0.0}
    halving_epochs: 20
    clip_norm: 5.0
  phases: null
  stop: null
  select: loss
  average: 1
  checkpoint_minutes: 10.0
  words: 500
  context: 0.08
  offset: 0
  boundaries: 0.0
  augment: {}
  backend: {kind: temporal_conv, layers: 2, reach: 2, expansion: 2, recurrent: false,
    dropout: 0.1}
train:
  epochs: 3
  batch_frames: 160
  batches_per_step: 1
  compile: false
  optimizer:
    kind: muon
    learning_rate: 0.006
    weight_decay: 0.05
    betas: [0.9, 0.999]
    recurrent: false
    warmup: 0.08
    schedule: linear
    plateau: {after: 2, unit: epochs, watch: dev, factor: 0.5, floor: 0.0}
    halving_epochs: 20
    clip_norm: 5.0
  phases: null
  stop: null
  select: loss
  average: 4
  checkpoint_minutes: 10.0
  loss: {ctc: 0.5, attention: 1.0, label_smoothing: 0.04, intermediate_ctc: 0.0, word_states: 0.7,
    sound: 8.0}
  curriculum:
    share: 0.0
    words: [1, 2, 3, 5, 9, 17]
  sampling: {start: 0.0, end: 0.0}
  word_samples: 0.0
  max_frames: 600
  keep_tokens: false
kws: null
sync: null
lm:
  epochs: 8
  batch_frames: 200
  batches_per_step: 1
  compile: false
  optimizer:
    kind: adamw
    learning_rate: 0.005
    weight_decay: 0.01
    betas: [0.9, 0.999]
    recurrent: false
    warmup: 0.08
    schedule: linear
    plateau: {after: 2, unit: epochs, watch: dev, factor: 0.5, floor: 0.0}
    halving_epochs: 20
    clip_norm: 5.0
  phases: null
  stop: null
  select: loss
  average: 1
  checkpoint_minutes: 10.0
  network: {width: 128, layers: 1, dropout: 0.1}
search: {method: joint, beam: 8, token_beam: 64, threshold: null, as_espnet: false,
  ctc_weight: 0.3, state_weight: 0.3, lm_weight: 0.3, second_lm_weight: 0.3, hot_word_bonus: 5.0,
  length_bonus: 0.0, length_power: 0.0, length_offset: 0.0}
tta: {copies: 0, mirror: 0.5, shift: 0.04, average: logits}
