# lrkit's own system: two small hybrid CTC/attention recognisers, made for CPUs and small
# vocabularies. docs/systems.md gives the reasons for these choices.
crop: {width: 40, height: 40, span: 1.25, drop: 0.08}
tokens: {unit: word}

model:
  members: 2
  width: 160
  frontend: {kind: motion_conv, layers: [[32, 6, 4], [64, 3, 2], [96, 3, 2]]}
  encoder: {kind: temporal_conv, layers: 4, recurrent: true, dropout: 0.1}
  decoder: {kind: transformer, layers: 1}
  word_states: 3

augment:
  mirror: 0.3
  shift: 0.05
  rotate: 4
  zoom: 0.08
  stretch: 0.12
  warp: 0.015
  gamma: 0.3
  exposure: 0.2
  shading: 0.18
  texture: 0.035
  motion: 0.22
  blur: 0.1
  pixel_noise: 0.1
  compression: 0.25
  frame_rate: 0.2
  speed: 0.15
  trim: 0.9
  swapped_copies: 1
  swap_words: 1

pretrain:
  epochs: 2
  batch_frames: 400
  average: 1
  optimizer: &optimizer {kind: muon, learning_rate: 0.006, weight_decay: 0.05}

train:
  epochs: 30
  batch_frames: 400
  average: 4
  optimizer: *optimizer
  loss: {ctc: 0.5, attention: 1, word_states: 0.7, sound: 8, label_smoothing: 0.04}
  phases:
    varied: {share: 0.8}
    settling:  # back to the talker's own shapes, in any light and from any camera
      share: 0.2
      augment: {shift: 0.03, rotate: 3, zoom: 0.04, stretch: 0.04, warp: 0.005, motion: 0.08}

lm:
  network: {width: 128, layers: 1}
  epochs: 8
  batch_frames: 200
  average: 1
  optimizer: {learning_rate: 0.005}

search: {method: joint, beam: 8, ctc_weight: 0.2, state_weight: 0.15}

small:
  crop: {width: 32, height: 24}
  model:
    members: 1
    width: 96
    frontend: {layers: [[24, 6, 4], [48, 3, 2], [64, 3, 2]]}
    encoder: {layers: 3}
    decoder: {feed_forward: 192}
  # Too short a run to learn from the other changes.
  augment: {mirror: 0, shift: 0.04, rotate: 3, zoom: 0.05, stretch: 0, warp: 0, gamma: 0, exposure: 0,
    shading: 0, texture: 0, motion: 0, blur: 0, pixel_noise: 0, compression: 0, frame_rate: 0}
  train: {epochs: 13, phases: null}
  search: {ctc_weight: 0.3, state_weight: 0.3}
