#!/usr/bin/env bash
# Mandarin lip reading on CMLR. See README.md beside this file, or --help.
here=$(dirname "$0")

corpus_name=cmlr
has_landmarks=yes
default_config=lipmva
lm_order=5

# shellcheck source=local/licensed.sh
source "$here/../../local/licensed.sh"
data_options=(corpus)

prepare_data() { prepare_licensed "$1"; }

choose_settings() {
  overrides=("tokens={unit: char, size: 5000}")
  if [[ $config == lipmva && $size == paper ]]; then # the paper's settings for CMLR
    overrides+=(model.frontend.attention.branches=3)
    overrides+=("train={epochs: 60, batch_frames: 640, optimizer: {learning_rate: 2.0e-4}}")
  fi
}

# shellcheck source=recipes/pipeline.sh
source "$here/../../recipes/pipeline.sh"
