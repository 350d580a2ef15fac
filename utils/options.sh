# shellcheck shell=bash disable=SC2034,SC2154 # variables are passed by name
# Parsing and remembering a recipe's options. Each option is a variable; nothing is evaluated.

die() {
  echo "error: $1" >&2
  exit "${2:-2}"
}

# parse_options "NAME..." ARGUMENT...: `--a-b x`, `--a_b x` and `--a-b=x` all set a_b.
# Lists the names that it set in `given`, and collects each --set in `changes`.
parse_options() {
  local known=" $1 " option name value
  given=" "
  shift
  while (($#)); do
    option=${1%%=*}
    name=${option#--}
    name=${name//-/_}
    case $1 in
      -h | --help) usage && exit 0 ;;
      --overwrite) name=overwrite value=yes ;;
      --no[-_]pretrain) name=pretrain value=no ;; # as `lrkit prep` spells it
      --*=*) value=${1#*=} ;;
      --*) (($# > 1)) || die "$1 needs a value" && value=$2 && shift ;;
      *) die "unexpected argument '$1'; see --help" ;;
    esac
    shift
    if [[ $name == set ]]; then
      changes+=("$value")
      given+="set "
    elif [[ $name == overwrite || ($name != *" "* && $known == *" $name "*) ]]; then
      printf -v "$name" %s "$value"
      given+="$name "
    else
      die "unknown option $option; see --help"
    fi
  done
}

# So that a remembered path means the same from any folder.
make_absolute() {
  local name
  for name; do
    [[ -n ${!name:-} ]] || continue
    [[ -e ${!name} ]] || die "--${name//_/-} ${!name}: no such file or folder"
    printf -v "$name" %s "$(realpath -- "${!name}")"
  done
}

# is_inside PATH FOLDER: whether PATH, which need not exist yet, is FOLDER or lies below it.
is_inside() {
  local path=$1
  while [[ ! -e $path ]]; do path=$(dirname -- "$path"); done
  [[ $(realpath -- "$path")/ == "${2%/}"/* ]]
}

# remember DIR NAME...
remember() {
  local folder=$1 name
  mkdir -p "$folder"
  for name in "${@:2}"; do
    printf '%s\n' "${!name}" >"$folder/.$name" && mv "$folder/.$name" "$folder/$name"
  done
}

# recall DIR NAME...: fills in what was not given. Names in `changed` one that was given anew.
recall() {
  local folder=$1 name
  changed=""
  for name in "${@:2}"; do
    [[ -e $folder/$name ]] || continue
    if [[ $given != *" $name "* ]]; then
      printf -v "$name" %s "$(<"$folder/$name")"
    elif [[ ${!name} != "$(<"$folder/$name")" ]]; then
      changed=--${name//_/-}
    fi
  done
}

remember_changes() {
  local set
  set=$(printf '%s\n' ${changes[@]+"${changes[@]}"})
  remember "$1" set
}

# Puts the remembered changes before the given ones, less those whose key is given again.
recall_changes() {
  local file=$1/set change kept=() keys=" "
  [[ -e $file ]] || return 0
  for change in ${changes[@]+"${changes[@]}"}; do
    keys+="${change%%=*} "
    # Language models and the search come after training, so they may still change.
    if ! [[ $change =~ ^(lm|search|tta)[.=] ]] && ! grep -qxF -- "$change" "$file"; then
      changed="--set $change"
    fi
  done
  while IFS= read -r change; do
    if [[ -n $change && $keys != *" ${change%%=*} "* ]]; then kept+=("$change"); fi
  done <"$file"
  changes=(${kept[@]+"${kept[@]}"} ${changes[@]+"${changes[@]}"})
}

show_options() {
  local name change
  for name; do
    if [[ -n ${!name} ]]; then printf '%-14s %s\n' "--${name//_/-}" "${!name}"; fi
  done
  for change in ${overrides[@]+"${overrides[@]}"}; do printf '%-14s %s\n' "(recipe)" "$change"; done
  for change in ${changes[@]+"${changes[@]}"}; do printf '%-14s %s\n' --set "$change"; done
} >&2
