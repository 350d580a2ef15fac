# lrkit's own system: a compact hybrid CTC/attention model for CPUs and small vocabularies.
crop: {width: 40, height: 40, span: 1.25, drop: 0.08}
tokens: {unit: word}

model:
  width: 160
  frontend: {kind: motion_conv, layers: [[32, 6, 4], [64, 3, 2], [96, 3, 2]]}
  encoder: {kind: temporal_conv, layers: 4, recurrent: true, dropout: 0.1}
  decoder: {kind: transformer, layers: 1}
  word_states: 3

augment: {mirror: 0.5, shift: 0.06, rotate: 5, zoom: 0.08, speed: 0.15, trim: 0.9, swapped_copies: 1}

pretrain:
  epochs: 2
  batch_frames: 400
  average: 1
  optimizer: &optimizer {kind: muon, learning_rate: 0.004, weight_decay: 0.05}

train:
  epochs: 60
  batch_frames: 400
  optimizer: *optimizer
  loss: {ctc: 0.5, attention: 0.3, word_states: 1, sound: 8}

lm:
  network: {width: 128, layers: 1}
  epochs: 8
  batch_frames: 200
  average: 1
  optimizer: {learning_rate: 0.005}

search: {method: joint, beam: 10, ctc_weight: 0.5, state_weight: 0.3}

small:
  crop: {width: 32, height: 24}
  model:
    width: 96
    frontend: {layers: [[24, 6, 4], [48, 3, 2], [64, 3, 2]]}
    encoder: {layers: 3}
    decoder: {feed_forward: 192}
  train: {epochs: 20}
