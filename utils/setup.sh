#!/usr/bin/env bash
# Installs this checkout in .venv, unless that is done. With --dev, the test tools too.
# PYTHON chooses the interpreter.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
extra=""
if [[ ${1:-} == --dev ]]; then extra="[dev]"; fi

fail() {
  echo "error: $1" >&2
  exit 1
}

# Prints an interpreter's version and real path, if it runs and is new enough. It is run from /,
# because in the checkout pyenv's shims answer only for the version in .python-version.
describe() {
  local path
  path=$(command -v "$1") || return
  [[ $path == /* ]] || path=$PWD/$path
  (cd / && "$path" -c '
import ensurepip, sys
sys.version_info >= (3, 14) or sys.exit(1)
print("%d.%d" % sys.version_info[:2], sys.executable)') 2>/dev/null
}

# The version in .python-version if there is one, and otherwise a later one.
find_python() {
  local version path
  for version in "$(<"$root/.python-version")" 3.15 3; do
    while read -r path; do
      PYENV_VERSION=$version describe "$path" && return
    done < <(type -aP "python$version")
  done
  return 1
}

present=$(describe "$venv/bin/python") || true
if [[ -n ${PYTHON:-} ]]; then
  chosen=$(describe "$PYTHON") || fail "PYTHON=$PYTHON is not Python 3.14 or later, with venv"
elif [[ -n $present && -e $venv/.installed ]]; then
  chosen=$present
else
  chosen=$(find_python) ||
    fail "lrkit needs Python 3.14 or later, with venv; name one in the variable PYTHON"
fi
read -r version python <<<"$chosen"

state="$(cksum <"$root/pyproject.toml") $root"
if [[ ${present%% *} != "$version" ]]; then
  if [[ -e $venv ]]; then echo "Replacing $venv, which is not of Python $version." >&2; fi
  "$python" -m venv --clear "$venv"
elif [[ $(cat "$venv/.installed$extra" 2>/dev/null) == "$state" ]]; then
  exit 0
fi

echo "Installing lrkit in $venv, on Python $version. The first time, this takes a few minutes." >&2
"$venv/bin/python" -m pip --version &>/dev/null || "$venv/bin/python" -m ensurepip >/dev/null
"$venv/bin/python" -m pip install --quiet --editable "$root$extra" >&2
if [[ -n $extra && ! -d $(echo "$venv"/lib/python*/site-packages/onnxruntime) ]]; then
  echo "onnxruntime has no build for Python $version, so the tests of ONNX export are skipped." >&2
fi
bash "$root/utils/kenlm.sh" "$venv/bin/python" ||
  echo "warning: KenLM was not built, so binary LMs cannot be read; ARPA files can." \
    "To try again: bash utils/kenlm.sh" >&2
echo "Compiling the searches for this machine." >&2
"$venv/bin/python" -m lrkit.search.warm_up
"$venv/bin/python" -m lrkit.media.landmark_file ||
  echo "warning: the face models were not fetched; lrkit tries again when it needs them." >&2

echo "$state" | tee "$venv/.installed" >"$venv/.installed$extra"
