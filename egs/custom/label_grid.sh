#!/usr/bin/env bash
# For docs/own_videos.md: links GRID clips into a folder of your own, each with its transcript.
# GRID names a clip by its six words: bbaf2a is "bin blue at f two again".
set -euo pipefail
root=$(dirname "$0")/../..
# shellcheck source=utils/options.sh
source "$root/utils/options.sh"

[[ $# == 2 && -d $1 ]] || die "usage: $0 FOLDER_OF_GRID_CLIPS NEW_FOLDER"
clips=$(realpath -- "$1") out=$2 count=0
! is_inside "$out" "$clips" || die "$out is inside $1; choose a folder outside it"
read -ra slots < <(grep -v '^#' "$root/egs/grid/conf/grammar.txt")
digits=(zero one two three four five six seven eight nine)

# Prints the words of a name, or fails.
spell() {
  local slot code words=()
  for slot in "${!slots[@]}"; do
    code=${1:slot:1}
    if [[ $code == [1-9] ]]; then code=${digits[code]}; fi
    [[ "|${slots[slot]}" =~ \|(${code}[a-z]*) ]] || return 1
    words+=("${BASH_REMATCH[1]}")
  done
  echo "${words[*]}"
}

mkdir -p "$out"
for clip in "$clips"/*.{mpg,mp4}; do
  [[ -e $clip ]] || continue
  name=$(basename "${clip%.*}")
  if ! [[ $name =~ ^[a-z]{4}[z1-9][a-z]$ ]] || ! sentence=$(spell "$name"); then
    die "$clip: its name is not a GRID sentence" 1
  fi
  ln -sf "$clip" "$out/"
  echo "$sentence" >"$out/$name.txt"
  count=$((count + 1))
done
((count)) || die "$1: it has no .mpg or .mp4 clips" 1
if [[ -e $clips/test.list ]]; then cat "$clips/test.list" >"$out/test.list"; fi
echo "$out: $count clips with transcripts" >&2
