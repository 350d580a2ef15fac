# shellcheck shell=bash
# The stages of every recipe. An egs/<corpus>/run.sh sources this file, after it has set:
#   default_config   the system to train unless --config names another
#   data_options     the names of its corpus's options, each a variable that holds its default
#   prepare_data     a function that writes the data directories under its first argument
# and, where they apply: download_corpus (a function), grammar (a file) and size.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=utils/options.sh
source "$root/utils/options.sh"

usage() {
  cat <<END
usage: $0 [--option value]...

  --stage N, --stop-stage N   0 download, 1 data, 2 features, 3 pretraining, 4 training,
                              5 language models, 6 decoding, 7 scoring
  --work DIR                  where data/, exp/ and lm.arpa go (default: the recipe's folder)
  --config NAME|FILE          the system (default: $default_config)
  --tag TAG                   name the experiment exp/<config>_<tag>
  --size paper|small          --modality video|audio|av
  --init EXP                  --set KEY=VALUE (repeatable)
  --jobs N                    --overwrite: replace a model that has other data or settings

Options of this corpus: $(printf -- '--%s ' "${data_options[@]//_/-}")
END
}

read_options() {
  stage=0 stop_stage=7 work=$(dirname "$0") config=${default_config:?} tag="" jobs="" overwrite=""
  size=${size:-paper} modality="" init="" changes=()
  experiment_options=(size modality init)
  parse_options "stage stop_stage work config tag jobs ${experiment_options[*]} ${data_options[*]:?}" "$@"
  [[ $stage$stop_stage == [0-7][0-7] ]] || die "--stage and --stop-stage are numbers from 0 to 7"
  ((stage <= stop_stage)) || die "--stage $stage is after --stop-stage $stop_stage"
  [[ $tag != */* ]] || die "--tag cannot have a / in it"
  [[ $size == paper || $size == small ]] || die "--size is paper or small"
  [[ $modality =~ ^(video|audio|av|)$ ]] || die "--modality is video, audio or av"
  make_absolute corpus test_list init

  data=$work/data
  exp=$work/exp/$(basename "${config%.y*ml}")${tag:+_$tag}
  recall "$work/.options" "${data_options[@]}"
  [[ -z $changed || $stage -le 1 ]] || die "$changed differs from what made $data; run from --stage 1"
  recall "$exp/.options" "${experiment_options[@]}"
  recall_changes "$exp/.options"
  if [[ -n $changed && $stage -ge 5 ]]; then
    die "$changed differs from what trained $exp; run from --stage 2, with a new --tag"
  fi
}

# Remembered at once for a new experiment, so that an interrupted run resumes without repeats.
# For an existing one only after training has accepted them.
remember_experiment() {
  remember "$exp/.options" "${experiment_options[@]}"
  remember_changes "$exp/.options"
}

# Sets `selected` to a --set for each change whose key matches the pattern.
select_changes() {
  selected=()
  local change
  for change in ${changes[@]+"${changes[@]}"}; do
    if [[ $change =~ $1 ]]; then selected+=(--set "$change"); fi
  done
}

begin_stage() {
  ((stage <= $1 && $1 <= stop_stage)) || return 1
  printf '\n== Stage %s: %s (at %d:%02d)\n' "$1" "$2" $((SECONDS / 60)) $((SECONDS % 60)) >&2
}

has_subword_tokens() { grep -qs ▁ "$exp/tokens.txt"; }

# For `lrkit results`.
record_call() {
  [[ -d $exp/log || -d $exp/pretrain ]] || return 0
  mkdir -p "$exp/log"
  [[ -z $overwrite ]] || ((stage > 4)) || rm -f "$exp/log/recipe_calls"
  printf '%d\t%s\n' $SECONDS "$call" >>"$exp/log/recipe_calls"
}

train_network() {
  local command=$1
  shift
  lrkit "$command" "${system[@]}" --train "$data/train" --dev "$data/dev" \
    ${overwrite:+--overwrite} "$@"
}

run_stages() {
  select_changes .
  system=(--config "$config" --size "$size" ${modality:+--set "model.modality=$modality"})
  system+=(${selected[@]+"${selected[@]}"})
  # A wrong setting must stop the run now, before it is remembered.
  if [[ $given =~ \ (config|set)\  ]]; then lrkit info "${system[@]:1}" >/dev/null; fi
  [[ -e $work/.options ]] || remember "$work/.options" "${data_options[@]}"
  if [[ -n $overwrite || ! (-e $exp/model.json || -e $exp/pretrain/model.json) ]]; then
    remember_experiment
  fi

  if [[ -z ${corpus:-} && $(type -t download_corpus) ]] && begin_stage 0 download; then
    download_corpus "$work/downloads"
  fi

  if begin_stage 1 "data preparation"; then
    prepare_data "$data" "${corpus:-$work/downloads}"
    remember "$work/.options" "${data_options[@]}"
  fi

  if begin_stage 2 features; then
    lrkit extract "$data"/{train,dev,test} "${system[@]}" ${jobs:+--jobs "$jobs"}
  fi

  if [[ -z $init ]] && begin_stage 3 "front-end pretraining"; then
    train_network pretrain --out "$exp/pretrain"
  fi

  if begin_stage 4 training; then
    local start=$init
    [[ -n $start || -e $exp/pretrain/skipped ]] || start=$exp/pretrain
    train_network train --out "$exp" ${start:+--init "$start"}
    # Unless it was given, the modality is the config's.
    if [[ -z $modality && -e $exp/config.yaml ]]; then
      modality=$(sed -n 's/^  modality: //p' "$exp/config.yaml")
    fi
    remember_experiment
  fi

  if begin_stage 5 "language models"; then
    lrkit lm ngram "$data/train" --order 3 --out "$work/lm.arpa"
    if has_subword_tokens; then
      lrkit lm ngram "$data/train" --order 5 --model "$exp" --out "$exp/lm_tokens.arpa"
    fi
    select_changes '^lm[.=]'
    lrkit lm lstm "$data/train" --model "$exp" --out "$exp/lm_lstm" ${overwrite:+--overwrite} \
      ${selected[@]+"${selected[@]}"}
    remember_experiment
  fi

  if begin_stage 6 decoding; then
    select_changes '^(search|tta)[.=]'
    local tune=(lrkit tune --model "$exp" ${selected[@]+"${selected[@]}"})
    local lms=(--lm none --lm "$work/lm.arpa" --lm "$exp/lm_lstm") token_lm=$exp/lm_tokens.arpa
    has_subword_tokens && [[ -e $token_lm ]] || token_lm=""
    "${tune[@]}" "${lms[@]}" ${token_lm:+--lm "$token_lm"} ${grammar:+--no-default}
    if [[ -n ${grammar:-} ]]; then "${tune[@]}" --grammar "$grammar"; fi
    remember_experiment
    lrkit decode --model "$exp" --lm none --out "$exp/decode_test_nolm"
    lrkit decode --model "$exp" --lm "$work/lm.arpa" --out "$exp/decode_test_ngram"
    lrkit decode --model "$exp" --lm "$exp/lm_lstm" --out "$exp/decode_test_lstm"
    if [[ -n $token_lm ]]; then
      lrkit decode --model "$exp" --lm "$token_lm" --out "$exp/decode_test_tokens"
    fi
    lrkit decode --model "$exp"
  fi

  if begin_stage 7 scoring; then
    [[ -e $exp/decode_test/text ]] || die "$exp has no decoding; run --stage 6" 1
    local decoding
    for decoding in "$exp"/decode_test_{nolm,ngram,lstm,tokens}; do
      if [[ -e $decoding/text ]]; then lrkit score "$decoding" >/dev/null; fi
    done
    lrkit score "$exp/decode_test"
    echo
    (cd "$exp" && grep -H WER decode_test{_nolm,_ngram,_lstm,_tokens,}/score/result.txt 2>/dev/null || true) |
      awk -F'/score/result.txt:' '{ printf "%-18s %s\n", $1, $2 }'
  fi
}

read_options "$@"
call=bash$(printf ' %q' "$0" "$@")
# shellcheck source=utils/path.sh
source "$root/utils/path.sh"
show_options work config tag "${experiment_options[@]}" "${data_options[@]}"
trap record_call EXIT
run_stages
printf '\nDone in %d:%02d.\n' $((SECONDS / 60)) $((SECONDS % 60)) >&2
