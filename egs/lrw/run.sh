#!/usr/bin/env bash
# Word classification on LRW, with a system's front end. See README.md beside this file, or --help.
here=$(dirname "$0")

corpus_name=lrw
has_landmarks=yes
default_config=tm_ctc
task=words

# shellcheck source=local/licensed.sh
source "$here/../../local/licensed.sh"
data_options=(corpus)

prepare_data() { prepare_licensed "$1"; }

choose_settings() {
  # Whole clips, half of them with their word's boundaries, so that one model serves both tests.
  overrides=(pretrain.context=1 pretrain.offset=2 pretrain.boundaries=0.5)
  overrides+=("pretrain.backend={kind: temporal_conv, layers: 3, recurrent: true}")
  if [[ $size == small ]]; then
    overrides+=("pretrain={epochs: 12, average: 3}")
  else
    overrides+=("pretrain={epochs: 30, optimizer: {schedule: cosine}}")
  fi
}

# shellcheck source=recipes/pipeline.sh
source "$here/../../recipes/pipeline.sh"
