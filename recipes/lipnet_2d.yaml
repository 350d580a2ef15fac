# LipNet's Baseline-2D: its convolutions see one frame at a time.
base: lipnet

model:
  frontend:
    layers:
      - {kernel: [1, 5, 5], stride: 2, pool: true}
      - {kernel: [1, 5, 5], pool: true}
      - {kernel: [1, 3, 3], pool: true}
