# Watch, Listen, Attend and Spell (Chung, Senior, Vinyals and Zisserman, 2017). The modality makes
# it WAS (video), LAS (audio) or WLAS (av). docs/systems.md has the details.
crop: {width: 120, height: 120, span: 1.8}  # the span is ours
tokens: {unit: char, published: 45}

model:
  width: 256
  frontend:
    kind: conv_stack
    layers:
      - {kernel: [5, 3, 3], norm: true, pool: true}
      - {kernel: [1, 3, 3], stride: 2, norm: true, pool: true}
      - {kernel: [1, 3, 3]}
      - {kernel: [1, 3, 3]}
      - {kernel: [1, 3, 3], pool: true}
    channels: [96, 256, 512, 512, 512]
    dense: [512]
  audio_frontend: {kind: spectral, features: mfcc, stacked: false}
  encoder: {kind: recurrent, cell: lstm, layers: 3, direction: reverse, dropout: 0.1}
  ctc: false
  decoder: {kind: recurrent, cell: lstm, layers: 3, width: 512, embedding: 256, output_hidden: 512}

augment:
  mirror: 0.5  # ours, like the shift
  shift: 0.04
  modality_dropout: 0.667
  noise: {kind: white, snr: [10, 0]}

pretrain: {epochs: 20}  # ours: word clips stand in for the sync network

train:
  epochs: 200  # ours, like the shares and the chance of noise
  batch_frames: 6400  # 64 clips of four seconds
  optimizer:
    kind: sgd
    learning_rate: 0.1
    weight_decay: 0
    warmup: 0
    schedule: plateau
    plateau: {after: 2000, unit: steps, watch: train, factor: 0.9}
  stop: {after: 5000, unit: steps}
  curriculum: {share: 0.3}
  sampling: {start: 0, end: 0.25}
  phases:
    clean: {share: 0.75}
    noisy: {share: 0.25, augment: {noise: {chance: 0.667}}}
  loss: {attention: 1, label_smoothing: 0.1}

search: {beam: 4}

small:
  crop: {width: 32, height: 32, span: 1.1, drop: 0.08}
  model:
    width: 160
    frontend: {channels: [16, 48, 64, 64, 96], dense: [160]}
    encoder: {layers: 2}
    decoder: {layers: 1, width: 160, embedding: 32, attention: 64, output_hidden: 128}
    word_states: 3
  pretrain:
    epochs: 2
    batch_frames: 400
    average: 1
    optimizer: &optimizer
      kind: muon
      recurrent: true
      learning_rate: 0.005
      weight_decay: 0.05
      warmup: 0.05
      schedule: linear
  train:
    epochs: 16
    batch_frames: 600
    average: 3
    optimizer: *optimizer
    curriculum: {words: [1, 2, 3]}
    loss: {word_states: 1, sound: 6}
  lm:
    network: {width: 128, layers: 1}
    epochs: 4
    batch_frames: 600
    optimizer: {learning_rate: 0.01}
