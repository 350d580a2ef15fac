# A baseline for kws: a hybrid CTC/attention recogniser of characters. Give it the spotter's front
# end with --init. `lrkit kws eval --method nbest` looks for keywords in its 40 best hypotheses.
base: kws
kws: null

tokens: {unit: char}

model:
  width: 640  # 320 in each direction
  encoder: {kind: recurrent, cell: lstm, layers: 4, dropout: 0.1}
  decoder: {kind: recurrent, cell: lstm, layers: 1, width: 320}  # ours, like the training

train:
  epochs: 30
  phases:
    frozen: {freeze: [frontend], stored_features: true}

search: {method: joint, beam: 40}

small:
  kws: null
  model:
    width: 128
    encoder: {layers: 2}
    decoder: {width: 96, embedding: 32, attention: 48}
  train:
    epochs: 4
    batch_frames: 1000
    average: 3
    optimizer: {kind: muon, recurrent: true, learning_rate: 0.005, weight_decay: 0.05, warmup: 0.05}
  lm:
    network: {width: 128, layers: 1}
    epochs: 4
    batch_frames: 600
    optimizer: {learning_rate: 0.01}
  search: {beam: 8}
