# shellcheck shell=bash disable=SC2154 # pipeline.sh sets the options
# Stages 3 to 7 for a keyword spotter. A recipe may define `choose_keyword_settings`, which fills
# `keyword_settings` with what its corpus changes in one.

# For the small size, on hundreds of sentences and not thousands.
# shellcheck disable=SC2034 # read by the recipes
few_sentences=(
  kws.epochs=21 kws.batch_videos=16 kws.phases.{first.words=2,second.words=null}
  "kws.phases.end_to_end={share: 7, rate: 0.7, negatives: 2}"
)

choose_keyword_task() {
  [[ $task == sentences ]] || return 0 # single words can only pretrain its front end
  [[ $given != *" lm_text "* ]] || die "--lm-text: a keyword spotter has no language model"
  task=keywords keyword_settings=()
  [[ $(type -t choose_keyword_settings) ]] || return 0
  choose_keyword_settings
  add_recipe_settings "${keyword_settings[@]}"
}

# lexicon_setting FILE: quoted, since a setting's value is YAML.
lexicon_setting() {
  local quote="'"
  printf "kws.lexicon='%s'" "${1//$quote/$quote$quote}"
}

keywords_has() {
  case $1 in
    3) sentences_has 3 ;;
    4 | 5) [[ -e $exp/model.safetensors ]] ;;
    6) [[ -e $exp/kws_test/result.json ]] ;;
  esac
}

keywords_stages() {
  [[ -n $init ]] || say_how_long --only-words

  if [[ -z $init ]] && begin_stage 3 "front-end pretraining"; then
    train_network pretrain --out "$exp/pretrain"
  fi

  if begin_stage 4 training; then
    local start=$init
    [[ -n $start || -e $exp/pretrain/skipped ]] || start=$exp/pretrain
    "${trainer[@]}" kws train "${system[@]}" "${train_sets[@]/#/--train=}" --dev "$data/dev" \
      --out "$exp" ${start:+--init "$start"} ${overwrite:+--overwrite}
    remember_training
  fi

  if begin_stage 5 "language models"; then echo "Nothing to do for a keyword spotter." >&2; fi

  if begin_stage 6 spotting; then lrkit kws eval --model "$exp" ${overwrite:+--overwrite} >/dev/null; fi

  if begin_stage 7 scoring; then lrkit kws eval --model "$exp" ${overwrite:+--overwrite}; fi
}

keywords_results() { cat "$exp/kws_test/result.md"; }
