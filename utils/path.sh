# shellcheck shell=bash
# Source this to put `lrkit` on the PATH. If it is not installed, it is installed in .venv first.

if ! command -v lrkit >/dev/null; then
  lrkit_root=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")/.." && pwd)
  bash "$lrkit_root/utils/setup.sh" || return
  export PATH=$lrkit_root/.venv/bin:$PATH
  unset lrkit_root
fi
