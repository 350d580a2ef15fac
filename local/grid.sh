# shellcheck shell=bash disable=SC2154 # the pipeline sets work
# GRID's options, and its stages 0 and 1.

corpus="" speakers="" protocol=overlapped test_list="" dev_fraction=0.05
# shellcheck disable=SC2034 # read by the pipeline
data_options=(corpus speakers protocol test_list dev_fraction)

download_corpus() {
  if [[ -n $corpus ]]; then
    echo "Nothing to do: the corpus is $corpus" >&2
  else
    lrkit download grid "$work/downloads" --speakers "$(chosen_speakers)"
  fi
}

prepare_data() {
  local chosen
  chosen=$(chosen_speakers)
  prep grid "${corpus:-$work/downloads}" "$1" --protocol "$protocol" \
    --dev-fraction "$dev_fraction" ${chosen:+--speakers "$chosen"} \
    ${test_list:+--test-list "$test_list"}
}

# Without --speakers: all that --corpus has, or the least download that the protocol needs.
chosen_speakers() {
  if [[ -n $speakers || -n $corpus ]]; then
    echo "$speakers"
  elif [[ $protocol == unseen ]]; then
    echo all
  else
    echo 1
  fi
}
