# LipMVA, multiple visual attention (Xie, Xue and Cao), as published for GRID. docs/systems.md has
# the details, and the settings for CMLR.
crop: {width: 128, height: 64, colour: true, span: 1.8}  # the span is ours
tokens: {unit: word, published: 53}  # GRID's 51 words and our two special tokens

model:
  width: 512
  frontend:
    kind: conv_stack
    pixels: corpus
    layers:
      - {kernel: [3, 5, 5], stride: 2, norm: true, pool: true}
      - {kernel: [3, 5, 5], norm: true, pool: true}
      - {kernel: [3, 3, 3], norm: true, pool: true}
    channels: [32, 64, 96]
    dropout: 0.5
    attention: {order: [channel, joint, separate], parallel: false, branches: 4}
  encoder: {kind: recurrent, cell: gru, layers: 2, dropout: 0.1}
  ctc: false
  decoder: {kind: recurrent, cell: gru, layers: 2, width: 512, embedding: 512, attention: 512}

augment: {mirror: 0.5}  # ours

pretrain: {epochs: 0}

train:
  epochs: 30
  batch_frames: 1200  # 16 GRID clips
  optimizer:
    learning_rate: 3.0e-4
    weight_decay: 0
    warmup: 0
    schedule: plateau
    plateau: {after: 2, factor: 0.5}
  sampling: {start: 0.5, end: 0.5}
  loss: {attention: 1, label_smoothing: 0}

search: {beam: 6, state_weight: 0}  # the beam is ours

small:
  crop: {width: 32, height: 32, span: 1.1, drop: 0.08}
  model:
    width: 160
    frontend: {channels: [16, 32, 48], dropout: 0.02}
    decoder: {layers: 1, width: 160, embedding: 32, attention: 64}
    word_states: 3
  train:
    epochs: 14
    batch_frames: 600
    average: 3
    optimizer:
      kind: muon
      recurrent: true
      learning_rate: 0.005
      weight_decay: 0.05
      warmup: 0.05
      schedule: linear
    loss: {word_states: 1, sound: 6}
  lm:
    network: {width: 128, layers: 1}
    epochs: 4
    batch_frames: 600
    optimizer: {learning_rate: 0.01}
