#!/usr/bin/env bash
# Lip reading on the GRID corpus. See README.md beside this file, or --help.
here=$(dirname "$0")

default_config=lite
grammar=$here/conf/grammar.txt

# Its 51 words are too few to hold some out.
choose_keyword_settings() {
  keyword_settings=("$(lexicon_setting "$here/conf/lexicon.txt")" kws.split=null)
  keyword_settings+=(kws.phonemes=3 kws.test_phonemes=3 kws.phases.{switch,second}.phonemes=3)
  [[ $size == paper ]] || keyword_settings+=(pretrain.epochs=12 "${few_sentences[@]}")
}

# shellcheck source=local/grid.sh
source "$here/../../local/grid.sh"
# shellcheck source=recipes/pipeline.sh
source "$here/../../recipes/pipeline.sh"
