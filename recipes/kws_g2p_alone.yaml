# An ablation of kws: the keyword encoder first learns to pronounce, and is then frozen.
base: kws

kws:
  epochs: 101
  phases:
    g2p: {share: 1}
    first: {g2p_weight: 0, freeze: [frontend, keywords]}
    switch: {g2p_weight: 0}
    second: {g2p_weight: 0, freeze: [frontend, keywords]}

small:
  kws: {epochs: 8, phases: {second: {g2p_weight: 0}}}
