# The hybrid CTC/attention Conformer, at the size of Auto-AVSR (Ma et al., 2021 and 2023).
# docs/systems.md has the details.
crop: {width: 88, height: 88, span: 1.645}
tokens: {unit: sentencepiece, size: 5049}

model:
  width: 768
  frontend: {kind: resnet, activation: silu, pixels: {mean: [0.421], deviation: [0.165]}}
  audio_frontend: {kind: wave_resnet, activation: silu}
  encoder: {kind: conformer, layers: 12, heads: 12, feed_forward: 3072, reach: 15}
  fusion: {hidden: 8192}
  decoder:
    kind: transformer
    layers: 6
    heads: 12
    feed_forward: 3072
    source_positions: false
    scale_embedding: true
    norm_epsilon: 1.0e-12

augment:
  mirror: 0
  shift: 0.045  # 88 pixels out of 96
  time_masks: 1
  time_mask_seconds: 0.4
  noise: {kind: babble, snr: [-5, 0, 5, 10, 15, 20], chance: 0.857}

pretrain: {epochs: 20}  # ours

train:
  epochs: 75
  batch_frames: 1600
  average: 10
  optimizer:
    learning_rate: 0.001
    weight_decay: 0.03
    betas: [0.9, 0.98]
    warmup: 0.067
    schedule: cosine
  loss: {ctc: 0.1, attention: 0.9, label_smoothing: 0.1}

search: {beam: 40, ctc_weight: 0.1}

small:
  crop: {width: 32, height: 32, span: 1.1, drop: 0.08}
  model:
    width: 96
    frontend: {channels: [16, 32, 64, 96], blocks: 1}
    audio_frontend: {channels: [8, 16, 32, 64], blocks: 1}
    encoder: {layers: 2, heads: 4, feed_forward: 192, reach: 7}
    fusion: {hidden: 256}
    decoder: {layers: 1, heads: 4, feed_forward: 192}
    word_states: 3
  pretrain:
    epochs: 2
    batch_frames: 400
    average: 1
    optimizer: &optimizer
      kind: muon
      learning_rate: 0.005
      weight_decay: 0.05
      warmup: 0.05
      schedule: linear
  train:
    epochs: 16
    batch_frames: 600
    average: 3
    optimizer: *optimizer
    loss: {word_states: 1, sound: 6}
  lm:
    network: {width: 128, layers: 1}
    epochs: 4
    batch_frames: 600
    optimizer: {learning_rate: 0.01}
  search: {beam: 8}
