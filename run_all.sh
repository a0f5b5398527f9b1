#!/usr/bin/env bash
# Executes every notebook and renders its page into results/, or runs the tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

usage() {
  echo "usage: ./run_all.sh                           redraw every table and page from the committed records"
  echo "       ./run_all.sh demo|cpu|full [--fresh]   train what that scale lacks first; --fresh trains it all again"
  echo "       ./run_all.sh test [PYTEST OPTIONS]     run the tests"
}

scale='' fresh=false
if [[ ${1:-} == test ]]; then
  scale=test
  shift
else
  for argument in "$@"; do
    case $argument in
      demo | cpu | full) scale=$argument ;;
      --fresh) fresh=true ;;
      -h | --help) usage && exit 0 ;;
      *) usage >&2 && exit 2 ;;
    esac
  done
fi
if $fresh && [[ -z $scale ]]; then
  echo "run_all.sh: --fresh needs a scale, as in: ./run_all.sh demo --fresh" >&2 && exit 2
fi

# True if this Python has this checkout installed, with the tools for notebooks and tests.
is_ready() {
  "$1" -c '
import os, sys
from importlib.util import find_spec
specs = [find_spec(name) for name in "dotcount torch papermill nbconvert seaborn distributed hypothesis mypy anywidget shapely playwright".split()]
sys.exit(not (all(specs) and os.path.samefile(specs[0].origin, "lib/dotcount/__init__.py")))' 2>/dev/null
}

if ! is_ready python; then
  if ! is_ready .venv/bin/python; then
    echo "Installing dotcount into .venv"
    python3 -m venv .venv
    .venv/bin/python -m pip install --quiet -e '.[dev]'
  fi
  export PATH="$PWD/.venv/bin:$PATH"
fi

if [[ $scale == test ]]; then
  exec python -m pytest "$@"
fi
if [[ -n $scale ]]; then
  options=(--scale "$scale")
  if $fresh; then options+=(--fresh); fi
  python -m dotcount reproduce "${options[@]}"
fi

executed=results/.executed
rm -rf "$executed"

# Executes a notebook into the folder named, and has it show that scale's results if it trains none.
execute() {
  local notebook=$1 shown=$2 trained=''
  local copy=$executed/$shown/$(basename "$notebook")
  mkdir -p "$executed/$shown"
  if [[ -n $scale ]] && grep -q '"scale = ' "$notebook"; then trained=$scale; fi
  DOTCOUNT_SHOW=$shown TQDM_DISABLE=1 python -c '
import sys, papermill, traitlets.config
notebook, copy, scale = sys.argv[1:]
encrypted = traitlets.config.Config(KernelManager={"transport_encryption": "auto"})  # its command line cannot ask for this
parameters = {"scale": scale} if scale else {}
papermill.execute_notebook(notebook, copy, parameters, progress_bar=False, stderr_file=sys.stderr, config=encrypted)
' "$notebook" "$copy" "$trained" ||
    { echo "run_all.sh: $notebook failed; its output so far is in $copy" >&2 && exit 1; }
}

for notebook in notebooks/[0-9]*.ipynb; do
  name=$(basename "$notebook")
  echo "== $name"
  if [[ -z $scale && -e results/cpu/notebooks/$name && -e results/full/notebooks/$name ]]; then
    execute "$notebook" cpu
    execute "$notebook" full
  else
    execute "$notebook" ''
  fi
done
python -m dotcount.experiments.pages "$executed" $scale
rm -rf "$executed"
if [[ $scale == demo ]]; then echo "Done: see results/demo/notebooks"; else echo "Done: open results/index.html"; fi
