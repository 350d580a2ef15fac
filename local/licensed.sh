# shellcheck shell=bash disable=SC2154 # the pipeline sets work
# Stages 0 and 1 of a corpus that needs a licence. --corpus is the unpacked corpus, or the folder
# of its downloaded archives. The recipe sets `corpus_name`.

corpus=""

download_corpus() {
  lrkit unpack "${corpus_name:?}" "${corpus:-$work/downloads}" "$work/corpus"
}

# prepare_licensed DATA [OPTION]...
prepare_licensed() {
  local source=${corpus:-$work/downloads} mark=$work/corpus/.unpacked_from
  if [[ -e $mark && $(<"$mark") == "$(realpath -- "$source")" ]]; then
    source=$work/corpus
  fi
  prep "$corpus_name" "$source" "$@"
}
