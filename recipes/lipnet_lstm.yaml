# LipNet's Baseline-LSTM, after Wand et al. (2016): feed-forward and LSTM layers on the pixels.
base: lipnet

model:
  width: 256  # the sizes are ours
  frontend: {layers: [], channels: [], dense: [128]}
  encoder: {cell: lstm}

small:
  model:
    frontend: {channels: []}
