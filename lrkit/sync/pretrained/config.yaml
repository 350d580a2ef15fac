seed: 0
crop: {mode: landmarks, width: 96, height: 96, colour: false, span: 1.8, drop: 0.0,
  face: null, anchor: eyes}
text: {case: lower, punctuation: strip, apostrophes: inner}
tokens: {unit: char, size: 5000, published: null}
model:
  members: 1
  modality: video
  width: 160
  frontend:
    kind: motion_conv
    pixels: clip
    layers:
    - [24, 5, 2]
    - [48, 3, 2]
    - [64, 3, 2]
    - [96, 3, 1]
    dropout: 0.0
  audio_frontend: {kind: spectral, features: magnitudes, stacked: true}
  encoder: {kind: temporal_conv, layers: 5, reach: 2, expansion: 2, recurrent: false,
    dropout: 0.1}
  fusion: null
  ctc: true
  decoder: null
  word_states: 0
augment:
  mirror: 0.5
  shift: 0.0
  rotate: 0.0
  zoom: 0.0
  speed: 0.0
  trim: 0.0
  trim_margin: 0.4
  swap_words: 0.8
  swapped_copies: 0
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
  epochs: 20
  batch_frames: 1600
  batches_per_step: 1
  compile: false
  optimizer:
    kind: adamw
    learning_rate: 0.001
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
  average: 5
  checkpoint_minutes: 10.0
  words: 500
  context: 0.08
  offset: 0
  boundaries: 0.0
  augment: {}
  backend: {kind: temporal_conv, layers: 2, reach: 2, expansion: 2, recurrent: false,
    dropout: 0.1}
train:
  epochs: 20
  batch_frames: 1600
  batches_per_step: 1
  compile: false
  optimizer:
    kind: adamw
    learning_rate: 0.001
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
  average: 5
  checkpoint_minutes: 10.0
  loss: {ctc: 0.3, attention: 0.7, label_smoothing: 0.1, intermediate_ctc: 0.0, word_states: 1.0,
    sound: 0.0}
  curriculum:
    share: 0.0
    words: [1, 2, 3, 5, 9, 17]
  sampling: {start: 0.0, end: 0.0}
  word_samples: 0.0
  max_frames: 600
  keep_tokens: false
kws: null
sync:
  epochs: 10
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
  network: {width: 64, vector: 32, dropout: 0.1}
  members: 2
  max_frames: 75
  min_batches: 8
lm:
  epochs: 20
  batch_frames: 1600
  batches_per_step: 1
  compile: false
  optimizer:
    kind: adamw
    learning_rate: 0.001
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
  average: 5
  checkpoint_minutes: 10.0
  network: {width: 256, layers: 2, dropout: 0.1}
search: {method: joint, beam: 10, token_beam: 64, threshold: null, as_espnet: false,
  ctc_weight: 0.3, state_weight: 0.3, lm_weight: 0.3, second_lm_weight: 0.3, hot_word_bonus: 5.0,
  length_bonus: 0.0, length_power: 0.0, length_offset: 0.0}
tta: {copies: 0, mirror: 0.5, shift: 0.04, average: logits}
