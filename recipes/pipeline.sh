# shellcheck shell=bash
# The stages of every recipe. An egs/<corpus>/run.sh sources this file, after it has set:
#   default_config   the system to train unless --config names another
#   data_options     the names of its corpus's options, each a variable that holds its default
#   prepare_data     a function that writes the data directories under its first argument,
#                    by calling `prep` with the arguments of `lrkit prep`
# and, where they apply:
#   download_corpus  a function for stage 0
#   choose_settings  a function that fills `overrides` with what the corpus changes in a system
#   fit_settings     a function that changes the system to suit the data, once that has features
#   name_experiment  a function that changes `experiment`, and sets `names` to where it is kept
#   adapting         set if --init is a recogniser to adapt, which changes stages 3, 6 and 7
#   task             sentences (the default) or words; see stages.sh
#   has_landmarks    set if landmarks are published for the corpus, which adds --landmarks
#   grammar, lm_order, size

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=utils/options.sh
source "$root/utils/options.sh"
# shellcheck source=recipes/stages.sh
source "$root/recipes/stages.sh"
# shellcheck source=recipes/keyword_stages.sh
source "$root/recipes/keyword_stages.sh"
# shellcheck source=recipes/sync_stages.sh
source "$root/recipes/sync_stages.sh"
# shellcheck source=recipes/model_stages.sh
source "$root/recipes/model_stages.sh"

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
  --model EXP                 train nothing, and score this model on the test set
  --store lossless|compact    how features are kept; compact is lossy and far smaller
  --landmark-model DIR|dlib   the face tracker's models (default: MediaPipe's, from the cache)
  --lm-text FILE              more sentences for the language models, one on each line
  --jobs N|slurm:N[,...]      shards of mining, features and decoding: here, or as Slurm jobs
  --ranks N                   train in so many processes, each with its own GPU if there are any
  --overwrite                 replace a model that has other data or settings; with
                              --stop-stage 1, discard the corrections made in data/

Options of this corpus: $(printf -- '--%s ' "${data_options[@]//_/-}")${has_landmarks:+--landmarks}
END
}

read_options() {
  stage=0 stop_stage=7 work=$(dirname "$0") config=${default_config:?} tag="" jobs="" overwrite=""
  size=${size:-paper} modality="" init="" store="" lm_text="" ranks=1 changes=() overrides=()
  task=${task:-sentences} adapting="" names="" model=""
  experiment_options=(size modality init)
  landmarks="" landmark_model="" feature_options=(store landmark_model ${has_landmarks:+landmarks})
  local common="stage stop_stage work config tag model jobs ranks lm_text ${feature_options[*]}"
  parse_options "$common ${experiment_options[*]} ${data_options[*]:?}" "$@"
  [[ $stage$stop_stage == [0-7][0-7] ]] || die "--stage and --stop-stage are numbers from 0 to 7"
  ((stage <= stop_stage)) || die "--stage $stage is after --stop-stage $stop_stage"
  [[ $jobs =~ ^((slurm:)?[1-9][0-9]*|slurm:[1-9][0-9]*,.*|)$ ]] || die "--jobs is a number, or slurm:N"
  [[ $ranks =~ ^[1-9][0-9]*$ ]] || die "--ranks is a number, from 1"
  trainer=(lrkit)
  ((ranks == 1)) || trainer=(torchrun --standalone --nproc-per-node "$ranks" --no-python lrkit)
  [[ $tag != */* ]] || die "--tag cannot have a / in it"
  [[ $size == paper || $size == small ]] || die "--size is paper or small"
  [[ $modality =~ ^(video|audio|av|)$ ]] || die "--modality is video, audio or av"
  [[ $store =~ ^(lossless|compact|)$ ]] || die "--store is lossless or compact"
  [[ $task == sentences || -z $lm_text ]] || die "--lm-text: single words need no language model"
  [[ -z $init || -e $init ]] || die "--init $init: no such folder. For a model on the Hugging Face \
Hub, name the FOLDER of: hf download OWNER/NAME --local-dir FOLDER"
  make_absolute corpus footage table test_list dev_list lm_text init landmarks model grammar
  local name
  for name in aligner transcriber sync_model; do
    if [[ -d ${!name:-} ]]; then make_absolute "$name"; fi
  done
  [[ $landmark_model == dlib ]] || make_absolute landmark_model

  data=$work/data
  experiment=$(basename "${config%.y*ml}")
  if [[ -n $model ]]; then
    choose_model_task
  elif [[ $(type -t name_experiment) ]]; then
    name_experiment
  fi
  exp=$work/exp/$experiment${tag:+_$tag}
  recall "$work/.options" "${data_options[@]}"
  [[ -z $changed || $stage -le 1 ]] || die "$changed differs from what made $data; run from --stage 1"
  recall "$work/.options" "${feature_options[@]}"
  [[ -z $changed || $stage -le 2 ]] || die "$changed differs from before; run from --stage 2"
  # Data preparation and mining track faces too.
  if [[ -n $landmark_model ]]; then export LRKIT_LANDMARK_MODEL=$landmark_model; fi
  recall "$work/.options" lm_text
  if [[ -n $model ]]; then
    if [[ $(type -t check_corpus) ]]; then check_corpus; fi
    return
  fi
  if [[ $stage -ge 6 && (-n $changed || $stage == 6) && -e $exp/lm_lstm ]] && lm_text_is_new; then
    die "--lm-text differs from what made the language models of $exp; run from --stage 5"
  fi
  recall "$exp/.options" "${experiment_options[@]}"
  recall_changes "$exp/.options"
  if [[ -n $changed && $stage -ge 5 ]]; then
    die "$changed differs from what trained $exp; run from --stage 2, with a new --tag"
  fi
  if [[ $(type -t choose_settings) ]]; then choose_settings; fi
}

# Remembered at once for a new experiment, so that an interrupted run resumes without repeats.
# For an existing one only after training has accepted them.
remember_experiment() {
  remember "$exp/.options" "${experiment_options[@]}"
  remember_changes "$exp/.options"
  if [[ -n $names ]]; then remember "$names" experiment; fi
}

# select_changes PATTERN CHANGE...: sets `selected` to a --set for each whose key matches.
select_changes() {
  selected=()
  local change
  for change in "${@:2}"; do
    if [[ $change =~ $1 ]]; then selected+=(--set "$change"); fi
  done
}

# add_recipe_settings CHANGE...: prints them, and puts them before the user's own, which win.
add_recipe_settings() {
  printf '(recipe)       %s\n' "$@" >&2
  select_changes . "$@"
  system=("${system[@]:0:4}" "${selected[@]}" "${system[@]:4}")
}

# --overwrite is mostly given to train again, perhaps on corrected transcripts, which must stay.
prep() {
  local discard=$overwrite
  ((stop_stage == 1)) || discard=""
  lrkit prep "$@" ${discard:+--overwrite}
}

extract() {
  lrkit extract "$@" ${jobs:+--jobs "$jobs"} ${store:+--store "$store"} \
    ${landmarks:+--landmarks "$landmarks"}
}

begin_stage() {
  ((stage <= $1 && $1 <= stop_stage)) || return 1
  printf '\n== Stage %s: %s (at %d:%02d)\n' "$1" "$2" $((SECONDS / 60)) $((SECONDS % 60)) >&2
}

has_output() {
  case $1 in
    0) true ;; # `lrkit prep` knows best what is missing
    1) [[ -e $data/train/utt2spk ]] ;;
    2) [[ -d $data/train/feats || (-n $model && -d $data/test/feats) ]] ;;
    *) "${task}_has" "$1" ;;
  esac
}

require_earlier_stages() {
  local first=$stage
  while ((first > 0)) && ! has_output $((first - 1)); do first=$((first - 1)); done
  ((first == stage)) ||
    die "stage $stage needs what stage $first writes in $work; run from --stage $first" 1
}

# For `lrkit results`.
record_call() {
  [[ -d $exp/log || -d $exp/pretrain || -d $exp/aligner ]] || return 0
  mkdir -p "$exp/log"
  [[ -z $overwrite ]] || ((stage > 4)) || rm -f "$exp/log/recipe_calls"
  printf '%d\t%s\n' $SECONDS "$call" >>"$exp/log/recipe_calls"
}

later_stages() {
  if [[ $task == sentences && $(type -t fit_settings) ]] && ((stage <= 4 && stop_stage >= 3)); then
    fit_settings
  fi
  "${task}_stages"
}

fingerprint_outputs() { lrkit fingerprint "$exp" "$work/lm.arpa"; }

# Each command knows when it has nothing to do, but most load torch to find that out. The inputs are
# noted first, so that a file which is edited during the run counts as changed.
later_stages_unless_done() {
  local inputs finished record=$exp/.options/finished
  inputs=$(lrkit fingerprint "$data" ${init:+"$init"} ${lm_text:+"$lm_text"} ${grammar:+"$grammar"} \
    "$0" "$root"/{recipes,local} "${system[@]}")
  inputs+=" ${changes[*]:-}"
  if [[ -z $overwrite && -e $record && $(<"$record") == "$inputs $(fingerprint_outputs)" ]]; then
    printf '\nStages 3 to 7 are up to date in %s\n' "$exp" >&2
    "${task}_results"
  else
    later_stages
    # shellcheck disable=SC2034 # passed by name
    finished="$inputs $(fingerprint_outputs)"
    remember "$exp/.options" finished
  fi
}

run_stages() {
  select_changes . ${overrides[@]+"${overrides[@]}"} ${changes[@]+"${changes[@]}"}
  system=(--config "$config" --size "$size" ${modality:+--set "model.modality=$modality"})
  system+=(${selected[@]+"${selected[@]}"})
  # A wrong setting must stop the run now, before it is remembered.
  if [[ $given =~ \ (config|set)\  ]]; then
    local described
    described=$(lrkit info "${system[@]:1}")
    if [[ $described == "kind: keyword_spotter"* ]]; then choose_keyword_task; fi
    if [[ $described == "kind: sync_network"* ]]; then task=sync; fi
  fi
  require_earlier_stages
  has_output 1 || remember "$work/.options" "${data_options[@]}"
  # With --model they are for that model, and must not change the crops of the experiments here.
  [[ -n $model ]] || remember "$work/.options" "${feature_options[@]}" lm_text
  if [[ -z $model && (-n $overwrite || ! (-e $exp/model.json || -e $exp/pretrain/model.json)) ]]; then
    remember_experiment
  fi

  if [[ $(type -t download_corpus) ]] && begin_stage 0 download; then download_corpus; fi

  if begin_stage 1 "data preparation"; then
    prepare_data "$data"
    remember "$work/.options" "${data_options[@]}"
  fi

  if [[ -n $model ]]; then
    model_stages
    return
  fi

  train_sets=("$data/train")
  if grep -qs '"splits": ".*pretrain' "$data/prep.json"; then train_sets+=("$data/pretrain"); fi
  if [[ -s $data/train/audio_only/utt2spk && $(lrkit info "${system[@]:1}") == *" modality: a"* ]]; then
    train_sets+=("$data/train/audio_only")
  fi

  if begin_stage 2 features; then
    extract "${train_sets[@]}" "$data"/{dev,test} "${system[@]}"
  fi

  if ((stage <= 2 && stop_stage == 7)); then later_stages_unless_done; else later_stages; fi
}

read_options "$@"
call=bash$(printf ' %q' "$0" "$@")
# shellcheck source=utils/path.sh
source "$root/utils/path.sh"
show_options work config model tag "${experiment_options[@]}" "${data_options[@]}" \
  "${feature_options[@]}" lm_text
trap record_call EXIT
run_stages
printf '\nDone in %d:%02d.\n' $((SECONDS / 60)) $((SECONDS % 60)) >&2
