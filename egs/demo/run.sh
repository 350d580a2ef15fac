#!/usr/bin/env bash
# Every stage on a small synthetic corpus, with no download. See README.md, or --help.
default_config=lite
size=small

vocabulary=30 lexicon="" talkers=6 train_sentences=400 dev_sentences=40 test_sentences=60
data_options=(vocabulary lexicon talkers train_sentences dev_sentences test_sentences)

prepare_data() {
  local processes=${jobs##slurm*}
  prep demo "$1" --vocabulary "$vocabulary" --talkers "$talkers" \
    --train "$train_sentences" --dev "$dev_sentences" --test "$test_sentences" \
    ${lexicon:+--lexicon "$lexicon"} ${processes:+--jobs "$processes"}
}

choose_keyword_settings() {
  keyword_settings=("$(lexicon_setting "$data/lexicon.txt")")
  if ((vocabulary < 1000)); then # too few words to hold some out
    keyword_settings+=(kws.split=null kws.test_phonemes=4 kws.phases.{switch,second}.phonemes=4)
    [[ $size == paper ]] || keyword_settings+=("${few_sentences[@]}")
  fi
}

# shellcheck source=recipes/pipeline.sh
source "$(dirname "$0")/../../recipes/pipeline.sh"
