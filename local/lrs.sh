# shellcheck shell=bash disable=SC2034 # read by the pipeline
# The options and settings that LRS2 and LRS3 share.

# shellcheck source=local/licensed.sh
source "$(dirname "${BASH_SOURCE[0]}")/licensed.sh"

pretrain=yes max_seconds=15
data_options=(corpus pretrain max_seconds)

choose_settings() {
  overrides=(text.apostrophes=all) # as in the published references
}

prepare_lrs() {
  [[ $pretrain == yes || $pretrain == no ]] || die "--pretrain is yes or no"
  local which=--pretrain
  [[ $pretrain == yes ]] || which=--no-pretrain
  prepare_licensed "$@" $which --max-seconds "$max_seconds"
}
