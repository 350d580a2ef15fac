# The first version of LipNet: up-sampling in time, one BiLSTM and a feed-forward net.
base: lipnet

model:
  encoder: {cell: lstm, layers: 1, upsample: 2, dense_layers: 2, dense_width: 256}  # sizes are ours

small:
  model:
    encoder: {dense_width: 192}
  train: {epochs: 26}
