# shellcheck shell=bash disable=SC2034,SC2154 # variables are shared with the pipeline
# The options and stage 1 of a user's own folder, and the choice of settings for it.

corpus="" table="" test_list="" dev_list="" min_kept=0.5
file_column="" text_column="" speaker_column="" split_column=""
table_options=(table file_column text_column speaker_column split_column)
footage="" language="" aligner="" transcriber="" sync_model="" grammar=""
mining_options=(language aligner transcriber sync_model)
data_options=(corpus "${table_options[@]}" test_list dev_list min_kept grammar footage)
data_options+=("${mining_options[@]}")

prepare_data() {
  local name options=(--min-kept "$min_kept")
  for name in "${table_options[@]}" test_list dev_list "${mining_options[@]}"; do
    if [[ -n ${!name} ]]; then options+=("--${name//_/-}" "${!name}"); fi
  done
  if [[ -z $footage ]]; then
    prep folder "$corpus" "$1" "${options[@]}"
    return
  fi
  local said=${grammar:-${adapting:+$init}}
  if [[ -n $said ]]; then options+=(--grammar "$said"); fi
  lrkit mine "$footage" --out "$1" "${options[@]}" ${jobs:+--jobs "$jobs"} ${overwrite:+--overwrite}
  [[ -e $1/prep.json ]] || die "train, dev and test each need a sentence; see $1/summary.txt" 1
}

# Without --config, the model of --init names the experiment, and later calls find it by its tag.
name_experiment() {
  [[ $given != *" config "* ]] || return 0
  names=$work/.options/names${tag:+_$tag}
  if [[ -n $init ]]; then
    experiment=$(basename "$init")
  elif [[ $given != *" init "* && -e $names/experiment ]]; then
    experiment=$(<"$names/experiment")
  fi
}

check_corpus() {
  local name
  [[ -n $corpus$footage ]] ||
    die "name your folder of videos and transcripts with --corpus, or of long videos with --footage"
  [[ -z $footage || -z $corpus$table ]] || die "--footage takes the place of --corpus and --table"
  for name in "${mining_options[@]}"; do
    [[ -n $footage || -z ${!name} ]] || die "--${name//_/-} is for --footage"
  done
  ! is_inside "$work" "$corpus$footage" || die "$work is inside the corpus; choose a --work outside it"
}

choose_settings() {
  check_corpus
  if [[ -n $init ]]; then
    [[ -e $init/model.safetensors ]] || die "--init $init: not a trained model's directory"
    [[ ! $init -ef $exp ]] || die "$exp cannot start from itself; give a --tag, or another --work"
    if grep -qs '"kind": "recognizer"' "$init/model.json"; then adapting=yes; fi
    if [[ $given != *" config "* && -n $adapting ]]; then
      config=$init/config.yaml
    elif [[ $given != *" config "* && $given == *" init "* ]]; then
      die "--init $init is no recogniser, so name a system with --config"
    fi
  fi
}

fit_settings() {
  local suggested change suggestions=()
  suggested=$(lrkit suggest "${system[@]}" "${train_sets[@]/#/--train=}" ${init:+--init "$init"})
  [[ -n $suggested ]] || return 0
  while IFS= read -r change; do suggestions+=("$change"); done <<<"$suggested"
  add_recipe_settings "${suggestions[@]}"
}
