#!/usr/bin/env bash
# Lip reading on the GRID corpus. See README.md beside this file, or --help.
here=$(dirname "$0")

default_config=lite
grammar=$here/conf/grammar.txt

# shellcheck source=local/grid.sh
source "$here/../../local/grid.sh"
# shellcheck source=recipes/pipeline.sh
source "$here/../../recipes/pipeline.sh"
