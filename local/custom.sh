# shellcheck shell=bash disable=SC2034,SC2154 # variables are shared with the pipeline
# The options and stage 1 of a user's own folder, and the choice of settings for it.

corpus="" table="" test_list="" dev_list="" min_kept=0.5
data_options=(corpus table test_list dev_list min_kept)

prepare_data() {
  lrkit prep folder "$corpus" "$1" --min-kept "$min_kept" ${table:+--table "$table"} \
    ${test_list:+--test-list "$test_list"} ${dev_list:+--dev-list "$dev_list"}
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

choose_settings() {
  [[ -n $corpus ]] || die "name your folder of videos and transcripts with --corpus"
  ! is_inside "$work" "$corpus" || die "$work is inside the corpus; choose a --work outside it"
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
