# The sync network that ships with lrkit: the optical flow of the lips against band energies. Though
# it learns from one talker, it carries over to other faces. docs/sync.md has the details.
crop: {mode: flow}

sync:
  members: 2
  network: {width: 72, vector: 32}
  epochs: 16
  batch_frames: 400
  average: 1
  optimizer: {kind: muon, learning_rate: 0.006, weight_decay: 0.05}

small:
  sync: {epochs: 5}
