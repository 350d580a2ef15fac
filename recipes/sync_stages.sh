# shellcheck shell=bash disable=SC2154 # pipeline.sh sets the options
# Stages 3 to 7 for a sync network, which learns without labels and decodes nothing.

sync_has() { (($1 == 3)) && has_output 2 || [[ -e $exp/model.safetensors ]]; }

sync_stages() {
  if begin_stage 4 training; then
    train_network train --out "$exp" ${init:+--init "$init"}
    remember_training
    sync_results
  fi
}

sync_results() { echo "Use it with: lrkit mine --sync-model $exp, or lrkit sync --model $exp" >&2; }
