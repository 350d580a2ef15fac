# LipNet (Assael, Shillingford, Whiteson and de Freitas, 2016). docs/systems.md has the details.
crop: {width: 100, height: 50, colour: true, span: 1.8}  # the span is ours
tokens: {unit: char, published: 28}

model:
  width: 512
  frontend:
    kind: conv_stack
    pixels: corpus
    layers:
      - {kernel: [3, 5, 5], stride: 2, pool: true}
      - {kernel: [3, 5, 5], pool: true}
      - {kernel: [3, 3, 3], pool: true}
    channels: [32, 64, 96]
    dropout: 0.5
  encoder: {kind: recurrent, cell: gru, layers: 2, dropout: 0.5}

augment: {mirror: 0.5, drop_frames: 0.05, double_frames: 0.05}

pretrain: {epochs: 0}

train:
  epochs: 200  # ours
  batch_frames: 3750  # 50 GRID clips
  optimizer:
    learning_rate: 1.0e-4
    weight_decay: 0
    warmup: 0
    schedule: constant
  word_samples: 0.925
  loss: {ctc: 1, label_smoothing: 0}

search: {method: ctc, beam: 200}  # the beam is ours

small:
  crop: {width: 32, height: 32, span: 1.1, drop: 0.08}
  model:
    width: 192
    frontend: {channels: [16, 32, 48], dropout: 0.02}
    encoder: {dropout: 0.15}
    word_states: 3
  train:
    epochs: 20
    batch_frames: 600
    average: 3
    optimizer:
      kind: muon
      recurrent: true
      learning_rate: 0.004
      weight_decay: 0.05
      warmup: 0.05
      schedule: linear
    word_samples: 0.6
    loss: {word_states: 1, sound: 6}
  lm:
    network: {width: 128, layers: 1}
    epochs: 4
    batch_frames: 600
    optimizer: {learning_rate: 0.01}
  search: {beam: 16}
