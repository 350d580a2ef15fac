# The sync network that ships with lrkit: lip landmarks against band energies. Though it learns from
# one talker, it carries over to other faces. docs/sync.md has the details.
crop: {mode: landmarks}

sync:
  members: 2
  network: {width: 64, vector: 32}
  epochs: 10
  batch_frames: 400
  average: 1
  optimizer: {kind: muon, learning_rate: 0.006, weight_decay: 0.05}

small:
  sync: {epochs: 5}
