# shellcheck shell=bash disable=SC2154 # pipeline.sh sets the options
# Stages 3 to 7, for each task: `<task>_stages` runs them, `<task>_has N` says whether the output of
# stage N is there, and `<task>_results` prints what they found.

has_subword_tokens() { grep -qs ▁ "$exp/tokens.txt"; }

lm_text_is_new() { [[ $lm_text != "$(cat "$exp/.options/lm_text" 2>/dev/null)" ]]; }

train_network() {
  local command=$1
  shift
  "${trainer[@]}" "$command" "${system[@]}" "${train_sets[@]/#/--train=}" --dev "$data/dev" \
    ${overwrite:+--overwrite} "$@"
}

decode() { lrkit decode "$@" ${overwrite:+--overwrite} ${jobs:+--jobs "$jobs"}; }

# With --data, a decoding of other data is refused.
score() {
  local test=$data/test
  [[ -d $test ]] || test=""
  lrkit score "$1" ${test:+--data "$test"} ${overwrite:+--overwrite}
}

remember_training() {
  # Unless it was given, the modality is the config's.
  if [[ -z $modality && -e $exp/config.yaml ]]; then
    modality=$(sed -n 's/^  modality: //p' "$exp/config.yaml")
  fi
  remember_experiment
}

# say_how_long [OPTION]...: before the first stage that trains.
say_how_long() {
  ((stage <= 4 && stop_stage >= 3)) && [[ $size == paper ]] || return 0
  [[ -n $overwrite || ! -e $exp/model.safetensors ]] || return 0
  local estimate
  estimate=$(lrkit estimate "${system[@]}" "${train_sets[@]/#/--train=}" "$@")
  [[ -n $estimate ]] || return 0
  printf '\n%s\n%s\n' "$estimate" \
    "For a size that suits a CPU, stop this and run it with --stage 2 --size small --tag small" >&2
}

# Prints the lines of these reports, after the name of each decoding that has them.
compare_decodings() {
  local report
  echo
  for report in "$@"; do
    if [[ -e $exp/$report ]]; then
      awk -v name="${report%%/*}" '{ printf "%-22s %s\n", name, $0 }' <"$exp/$report"
    fi
  done
}

sentences_has() {
  case $1 in
    3)
      if [[ -n $adapting ]]; then
        [[ -e $data/train/words.ctm ]]
      else
        [[ -n $init || -e $exp/pretrain/skipped || -e $exp/pretrain/model.safetensors ]]
      fi
      ;;
    4) [[ -e $exp/model.safetensors ]] ;;
    5) [[ -e $work/lm.arpa && -e $exp/lm_lstm/model.safetensors ]] ;;
    6) [[ -e $exp/decode_test/text ]] ;;
  esac
}

is_confident() { LC_ALL=C awk '{ sum += $6 } END { exit !(sum > NR / 2) }'; }

# lines_lacking FILE OTHER...: prints the lines of FILE whose id is in none of the others.
lines_lacking() {
  awk '!last { seen[$1]; next } NF && !($1 in seen)' <(cat "${@:2}" 2>/dev/null) last=1 - <"$1"
}

# add_word_times NEW TIMES: for the clips that have none, since those that are there may be corrected.
add_word_times() {
  { if [[ -e $2 ]]; then awk NF <"$2"; fi && lines_lacking "$1" "$2"; } |
    LC_ALL=C sort -s -k1,1 >"$2.new"
  mv "$2.new" "$2"
  mv "$1.rejected" "$2.rejected"
}

# Bad times are worse than none. A model that is unsure of the new face or the new words therefore
# first adapts one of its members without them, and that aligns.
supply_word_times() {
  local first=$exp/aligner/first.ctm second=$exp/aligner/second.ctm times=$data/train/words.ctm
  local anyway=(--overwrite --min-confidence 0) # The texts are right, and the face may be new.
  if [[ -e $times && -z $(lines_lacking "$data/train/utt2spk" "$times"{,.rejected}) ]]; then
    echo "Nothing to do: $data/train has word times." >&2
  elif lrkit align --model "$init" --data "$data/train" --out "$first" "${anyway[@]}" &&
    lines_lacking "$first" "$times" | is_confident; then
    add_word_times "$first" "$times"
    echo "$init is sure of them, so they are now in $times" >&2
  else
    echo "$init is unsure of these clips, so a copy learns from them first." >&2
    overwrite=yes train_network train --out "$exp/aligner" --init "$init" --set model.members=1
    lrkit align --model "$exp/aligner" --data "$data/train" --out "$second" "${anyway[@]}"
    add_word_times "$second" "$times"
  fi
}

sentences_stages() {
  [[ -n $adapting ]] || say_how_long ${init:+--init "$init"}

  if [[ -n $adapting ]] && begin_stage 3 "word times"; then supply_word_times; fi

  if [[ -z $init ]] && begin_stage 3 "front-end pretraining"; then
    train_network pretrain --out "$exp/pretrain"
  fi

  if begin_stage 4 training; then
    local start=$init
    [[ -n $start || -e $exp/pretrain/skipped ]] || start=$exp/pretrain
    train_network train --out "$exp" ${start:+--init "$start"}
    remember_training
  fi

  if begin_stage 5 "language models"; then
    local texts=("${train_sets[@]}")
    # Mined footage has more text than clips.
    if grep -qs '"corpus": "footage"' "$data/prep.json"; then texts=("$data/train/lm_text"); fi
    texts+=(${lm_text:+"$lm_text"})
    select_changes '^text[.=]' ${overrides[@]+"${overrides[@]}"}
    lrkit lm ngram "${texts[@]}" --order "${lm_order:-3}" --out "$work/lm.arpa" \
      ${selected[@]+--config "$config" "${selected[@]}"} ${overwrite:+--overwrite}
    if has_subword_tokens; then
      lrkit lm ngram "${texts[@]}" --order 5 --model "$exp" --out "$exp/lm_tokens.arpa" \
        ${overwrite:+--overwrite}
    fi
    select_changes '^lm[.=]' ${changes[@]+"${changes[@]}"}
    if [[ -n $overwrite ]] || lm_text_is_new; then selected+=(--overwrite); fi
    lrkit lm lstm "${texts[@]}" --model "$exp" --out "$exp/lm_lstm" ${selected[@]+"${selected[@]}"}
    remember "$exp/.options" lm_text
    remember_experiment
  fi

  if begin_stage 6 decoding; then
    select_changes '^(search|tta)[.=]' ${changes[@]+"${changes[@]}"}
    local tune=(lrkit tune --model "$exp" ${selected[@]+"${selected[@]}"} ${overwrite:+--overwrite})
    local lms=(--lm none --lm "$work/lm.arpa" --lm "$exp/lm_lstm") token_lm=$exp/lm_tokens.arpa
    has_subword_tokens && [[ -e $token_lm ]] || token_lm=""
    "${tune[@]}" "${lms[@]}" ${token_lm:+--lm "$token_lm"} ${grammar:+--no-default} \
      --grammar none ${adapting:+--inherit "$init"}
    if [[ -n ${grammar:-} ]]; then "${tune[@]}" --grammar "$grammar"; fi
    remember_experiment
    if [[ -n $adapting ]]; then
      decode --model "$init" --data "$data/test" --out "$exp/decode_test_before" ||
        echo "Going on without a figure for $init." >&2
    else
      decode --model "$exp" --lm none --out "$exp/decode_test_nolm"
      decode --model "$exp" --lm "$work/lm.arpa" --out "$exp/decode_test_ngram"
      decode --model "$exp" --lm "$exp/lm_lstm" --out "$exp/decode_test_lstm"
      if [[ -n $token_lm ]]; then
        decode --model "$exp" --lm "$token_lm" --out "$exp/decode_test_tokens"
      fi
    fi
    decode --model "$exp"
  fi

  if begin_stage 7 scoring; then
    local decoding
    for decoding in "$exp"/decode_test_{before,nolm,ngram,lstm,tokens}; do
      if [[ -e $decoding/text ]]; then score "$decoding" >/dev/null; fi
    done
    score "$exp/decode_test"
    sentences_results
  fi
}

sentences_results() {
  compare_decodings decode_test{_before,_nolm,_ngram,_lstm,_tokens,}/score/result.txt
}

words_has() {
  case $1 in
    3) has_output 2 ;;
    4 | 5) [[ -e $exp/model.safetensors ]] ;;
    6) [[ -e $exp/decode_test/text || -e $exp/decode_test_boundaries/text ]] ;;
  esac
}

words_stages() {
  say_how_long --only-words

  if begin_stage 3 "front-end pretraining"; then
    echo "Nothing to do: the word classifier of stage 4 is that pretraining." >&2
  fi

  if begin_stage 4 training; then
    train_network pretrain --out "$exp" ${init:+--init "$init"}
    [[ ! -e $exp/skipped ]] || die "no word classifier was trained: $(<"$exp/skipped")" 1
    remember_training
  fi

  if begin_stage 5 "language models"; then echo "Nothing to do for single words." >&2; fi

  if begin_stage 6 decoding; then
    decode --model "$exp"
    # A model that had word boundaries now and then can be tested both ways.
    if grep -qs 'boundaries: 0\.0*[1-9]' "$exp/config.yaml"; then
      decode --model "$exp" --boundaries
    fi
  fi

  if begin_stage 7 scoring; then
    local decoding
    for decoding in "$exp"/decode_test{,_boundaries}; do
      if [[ -e $decoding/text ]]; then score "$decoding" >/dev/null; fi
    done
    words_results
  fi
}

words_results() { compare_decodings decode_test{,_boundaries}/score/result.accuracy; }
