#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
bash utils/setup.sh --dev
export PATH=$PWD/.venv/bin:$PWD/.references/bin:$PATH
# Where Python is told not to write bytecode, each process would compile lrkit again.
python -m compileall -q lrkit
# The tests' networks are tiny, so processes use the cores better than threads do.
OMP_NUM_THREADS=1 exec pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
