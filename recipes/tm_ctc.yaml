# TM-CTC (Afouras, Chung, Senior, Vinyals and Zisserman, 2018). docs/systems.md has the details.
crop: {width: 112, height: 112, span: 2.0}  # the span is ours
tokens: {unit: char, published: 40}

model:
  width: 512
  frontend: {kind: resnet, pre_activation: true}
  audio_frontend: {kind: spectral, features: magnitudes}
  encoder: &encoder {kind: transformer, layers: 6, heads: 8, feed_forward: 2048, dropout: 0.1}
  fusion: {encoder: *encoder}

augment:
  mirror: 0.5
  shift: 0.045  # 5 pixels
  modality_dropout: 0.667
  noise: {kind: babble, snr: [0], chance: 0.25}

pretrain:
  epochs: 30  # ours, like all the numbers of epochs and the batch sizes
  context: 0.3
  offset: 2
  augment: {drop_frames: 0.05}
  backend: {kind: temporal_conv, layers: 2}

train:
  epochs: 200
  batch_frames: 3200
  optimizer:
    learning_rate: 1.0e-4
    weight_decay: 0
    warmup: 0
    schedule: plateau
    plateau: {after: 3, factor: 0.5, floor: 1.0e-6}
  stop: {after: 25}
  curriculum: {share: 0.35}
  phases:
    frozen: {share: 0.7, freeze: [frontend], stored_features: true}
    end_to_end: {share: 0.2, rate: 0.1}
    noisy: {share: 0.1, rate: 0.1, augment: {noise: {chance: 1}}}
  loss: {ctc: 1, attention: 1, label_smoothing: 0.1}

lm:
  network: {width: 1024, layers: 4}

search: {method: ctc, beam: 100, lm_weight: 0.5, length_power: 0.1}
tta: {copies: 9, mirror: 0.5, shift: 0.045, average: features}

small:
  crop: {width: 32, height: 32, span: 1.1, drop: 0.08}
  model:
    width: 128
    frontend: {channels: [16, 32, 64, 96], blocks: 1}
    encoder: &small_encoder {layers: 2, heads: 4, feed_forward: 256}
    fusion: {encoder: *small_encoder}
    word_states: 3
  pretrain:
    epochs: 2
    batch_frames: 400
    context: 0.08
    average: 1
    optimizer: &optimizer
      kind: muon
      learning_rate: 0.005
      weight_decay: 0.05
      warmup: 0.05
      schedule: linear
  train:
    epochs: 22
    batch_frames: 400
    average: 3
    optimizer: *optimizer
    curriculum: {share: 0.15, words: [1, 2, 3]}
    phases:
      frozen: {share: 0.25}
      end_to_end: {share: 0.6, rate: 1}
      noisy: {share: 0.15, rate: 1}
    loss: {word_states: 1, sound: 6, intermediate_ctc: 0.3}
  lm:
    network: {width: 128, layers: 1}
    epochs: 4
    batch_frames: 600
    optimizer: {learning_rate: 0.01}
  search: {beam: 16}
  tta: {copies: 3}
