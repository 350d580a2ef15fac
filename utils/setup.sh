#!/usr/bin/env bash
# Installs this checkout in .venv, unless that is done. With --dev, the test tools too.
# PYTHON chooses the interpreter.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv
extra=""
if [[ ${1:-} == --dev ]]; then extra="[dev]"; fi

state="$(cksum <"$root/pyproject.toml") $root"
if [[ $(cat "$venv/.installed$extra" 2>/dev/null) == "$state" ]]; then exit 0; fi

fail() {
  echo "error: $1" >&2
  exit 1
}

python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
  fail "lrkit needs Python 3.11 or later; name one in the variable PYTHON"
command -v c++ >/dev/null || fail "building KenLM needs a C++ compiler, such as Debian's g++"

echo "Installing lrkit in $venv. The first time, this takes a few minutes." >&2
"$python" -m venv "$venv"
install() { "$venv/bin/python" -m pip install --quiet "$@" >&2; }
install --editable "$root$extra"

# KenLM's source package holds C++ that was generated for Python 3.12 and earlier.
if ! "$venv/bin/python" -c 'import kenlm' 2>/dev/null; then
  build=$(mktemp -d)
  trap 'rm -rf "$build"' EXIT
  install cython
  "$venv/bin/python" -m pip download --quiet --no-deps --no-binary kenlm --dest "$build" kenlm >&2
  tar -xzf "$build"/kenlm-*.tar.gz -C "$build" --strip-components 1
  (cd "$build" && "$venv/bin/cython" --cplus -3 python/kenlm.pyx)
  install "$build"
fi

echo "$state" | tee "$venv/.installed" >"$venv/.installed$extra"
