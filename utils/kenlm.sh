#!/usr/bin/env bash
# Usage: kenlm.sh [PYTHON]
# Builds KenLM's module and installs it for that interpreter, by default .venv's.
# Needs a C++ compiler and Python's headers.
set -euo pipefail
python=${1:-$(dirname "$0")/../.venv/bin/python}
if "$python" -c 'import kenlm' 2>/dev/null; then exit 0; fi
if ! command -v c++ >/dev/null; then
  echo "error: building KenLM needs a C++ compiler, such as Debian's g++" >&2
  exit 1
fi

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
"$python" -m pip install --quiet --target "$build/tools" cython >&2
"$python" -m pip download --quiet --no-deps --no-binary kenlm --dest "$build" kenlm==0.3.0 >&2
tar -xzf "$build"/kenlm-*.tar.gz -C "$build"
source=$build/kenlm-0.3.0
# The package's own bindings were generated for Python 3.12 and earlier.
PYTHONPATH=$build/tools "$python" -m cython --cplus -3 "$source/python/kenlm.pyx" >&2
# Its extra build step makes a library that the module does not use, and would need make.
sed -i.old /cmdclass=/d "$source/setup.py"
"$python" -m pip install --quiet "$source" >&2
