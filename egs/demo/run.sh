#!/usr/bin/env bash
# Every stage on a small synthetic corpus, with no download. See README.md, or --help.
default_config=lite
size=small

vocabulary=30 talkers=6 train_sentences=400 dev_sentences=40 test_sentences=60
data_options=(vocabulary talkers train_sentences dev_sentences test_sentences)

prepare_data() {
  lrkit prep demo "$1" --vocabulary "$vocabulary" --talkers "$talkers" \
    --train "$train_sentences" --dev "$dev_sentences" --test "$test_sentences" \
    ${jobs:+--jobs "$jobs"}
}

# shellcheck source=recipes/pipeline.sh
source "$(dirname "$0")/../../recipes/pipeline.sh"
