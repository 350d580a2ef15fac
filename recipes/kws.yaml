# Zero-shot keyword spotting (Stafylakis and Tzimiropoulos, 2018). docs/systems.md has the details.
crop: {width: 112, height: 112, span: 1.8}  # the span is ours
tokens: {published: 28}

model:
  width: 512
  frontend: {kind: resnet, linear: 256}

augment: {mirror: 0.5, shift: 0.045}  # 112 pixels out of 122

pretrain:
  epochs: 30  # ours
  words: 2000
  context: 0.5  # clips of about 1.5 s
  offset: 2
  backend: {kind: recurrent, cell: lstm, layers: 2}

kws:
  lexicon: cmudict
  split: {train: 0.75, dev: 0.05, test: 0.2}
  phonemes: 4
  test_phonemes: 6
  epochs: 100
  batch_videos: 40
  batch_frames: 16000  # ours: 40 videos of up to 16 s
  optimizer:
    learning_rate: 0.002
    weight_decay: 0
    warmup: 0
    schedule: halving
    halving_epochs: 20
  phases:
    g2p: {share: 0, g2p_passes: 100, g2p_weight: 1, freeze: [frontend, stack]}
    first: {share: 20, classifier: summing, g2p_weight: 1, max_frames: 160, freeze: [frontend]}
    switch: {share: 1, phonemes: 6, freeze: [frontend, keywords, stack]}
    second: {share: 79, phonemes: 6, g2p_weight: 0.1, freeze: [frontend]}

small:
  crop: {width: 32, height: 32, span: 1.1, drop: 0.08}
  model:
    width: 96
    frontend: {channels: [16, 32, 64], blocks: 1, linear: 64}
  augment: {speed: 0.15}
  pretrain:
    epochs: 4
    words: 500
    context: 0.08
    batch_frames: 400
    average: 1
    backend: {layers: 1}
    optimizer: &optimizer
      kind: muon
      recurrent: true
      learning_rate: 0.005
      weight_decay: 0.05
      warmup: 0.05
      schedule: linear
  kws:
    epochs: 7
    word_times: true
    batch_videos: 64
    batch_frames: 1200
    average: 2
    optimizer: {<<: *optimizer, learning_rate: 0.008}
    network: {width: 48, dropout: 0.1, summing: [64, 32], keywords: {width: 128, vector: 96}}
    phases:
      g2p: {g2p_passes: 12}
      first: {share: 2, words: 1}
      switch: {share: 1, words: 1, phonemes: null}
      second: {share: 4, words: 3, phonemes: null, g2p_weight: 1}
