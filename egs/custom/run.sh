#!/usr/bin/env bash
# Lip reading on your own videos, from nothing or from --init. See README.md, or --help.
here=$(dirname "$0")

default_config=lite

# shellcheck source=local/custom.sh
source "$here/../../local/custom.sh"
# shellcheck source=recipes/pipeline.sh
source "$here/../../recipes/pipeline.sh"
