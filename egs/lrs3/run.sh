#!/usr/bin/env bash
# Lip reading on LRS3. See README.md beside this file, or --help.
here=$(dirname "$0")

corpus_name=lrs3
has_landmarks=yes
default_config=conformer

# shellcheck source=local/lrs.sh
source "$here/../../local/lrs.sh"
dev_fraction=0.04 dev_list=""
data_options+=(dev_fraction dev_list)

prepare_data() {
  prepare_lrs "$1" --dev-fraction "$dev_fraction" ${dev_list:+--dev-list "$dev_list"}
}

# shellcheck source=recipes/pipeline.sh
source "$here/../../recipes/pipeline.sh"
