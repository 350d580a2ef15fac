# A two-stream sync network on mouth crops, after Chung and Zisserman (2016) but far smaller.
# docs/sync.md has the details.
crop: {width: 32, height: 32, span: 1.25, drop: 0.08}

model:
  width: 96
  frontend: {kind: motion_conv, layers: [[16, 6, 4], [32, 3, 2], [48, 3, 2]]}

augment: {mirror: 0.5, shift: 0.07, rotate: 5, zoom: 0.12}

sync:
  members: 3
  epochs: 8
  batch_frames: 360
  average: 1
  optimizer: {kind: muon, learning_rate: 0.006, weight_decay: 0.05}

small:
  sync: {members: 2, epochs: 5, network: {width: 64, vector: 32}}
