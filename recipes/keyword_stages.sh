# shellcheck shell=bash disable=SC2154 # pipeline.sh sets the options
# Stages 3 to 7 for a keyword spotter.

choose_keyword_task() {
  [[ $task == sentences ]] || die "a keyword spotter learns from sentences, and this corpus has none"
  [[ -z $lm_text ]] || die "--lm-text: a keyword spotter has no language model"
  task=keywords
}
