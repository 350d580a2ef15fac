# shellcheck shell=bash disable=SC2034,SC2154 # pipeline.sh sets and reads the options
# With --model, a recipe trains nothing: it scores that model, as it is, on the test set.

choose_model_task() {
  if [[ $given =~ \ (config|size|modality|init|set|lm_text|ranks)\  ]]; then
    die "--${BASH_REMATCH[1]//_/-} is for training, and --model is scored as it is"
  fi
  [[ -e $model/model.safetensors ]] || die "--model $model: not a trained or imported lrkit model"
  task=model experiment=test_$(basename "$model") config="" size=""
}

model_has() {
  case $1 in
    6) [[ -e $exp/decode_test/text ]] ;;
    *) has_output 2 ;;
  esac
}

model_stages() {
  if begin_stage 2 features; then extract "$data/test" --model "$model"; fi

  if begin_stage 6 decoding; then
    # A recipe's own grammar is not the model's, but one that the user names is wanted.
    [[ " ${data_options[*]} " == *" grammar "* ]] || grammar=""
    decode --model "$model" --data "$data/test" --out "$exp/decode_test" ${grammar:+--grammar "$grammar"}
  fi

  if begin_stage 7 scoring; then score "$exp/decode_test"; fi
}
