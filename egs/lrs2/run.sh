#!/usr/bin/env bash
# Lip reading on LRS2. See README.md beside this file, or --help.
here=$(dirname "$0")

corpus_name=lrs2
has_landmarks=yes
default_config=tm_ctc

# shellcheck source=local/lrs.sh
source "$here/../../local/lrs.sh"

prepare_data() { prepare_lrs "$1"; }

# shellcheck source=recipes/pipeline.sh
source "$here/../../recipes/pipeline.sh"
