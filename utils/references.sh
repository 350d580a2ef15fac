#!/usr/bin/env bash
# Installs the test tools and ESPnet's search in .venv, and builds KenLM's lmplz and build_binary in
# .references/bin, for tests to compare with.
# Needs cmake and Boost (program-options, system, thread, test).
set -euo pipefail
cd "$(dirname "$0")/.."
bash utils/setup.sh --dev
python=.venv/bin/python
bash utils/kenlm.sh
# Its search needs few of its dependencies.
"$python" -m pip install --quiet typeguard packaging
"$python" -m pip install --quiet --no-deps espnet==202511
[[ -x .references/bin/lmplz && -x .references/bin/build_binary ]] && exit 0

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
"$python" -m pip download --quiet --no-deps --no-binary kenlm --dest "$build" kenlm==0.3.0
tar -xzf "$build"/kenlm-*.tar.gz -C "$build" --strip-components 1
cmake -S "$build" -B "$build/out" -DCMAKE_BUILD_TYPE=Release >/dev/null
cmake --build "$build/out" --parallel 2 --target lmplz build_binary >/dev/null
mkdir -p .references/bin
cp "$build"/out/bin/{lmplz,build_binary} .references/bin
