#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
bash utils/setup.sh --dev
PATH=$PWD/.venv/bin:$PWD/.references/bin:$PATH exec pytest "$@"
