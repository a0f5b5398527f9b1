#!/usr/bin/env bash
# Executes every notebook and renders it into results/SCALE/notebooks, or runs the tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

usage() {
  echo "usage: ./run_all.sh [demo|cpu|full] [--fresh]   run the notebooks; --fresh trains again"
  echo "       ./run_all.sh test [PYTEST OPTIONS]       run the tests"
}

scale=demo fresh=false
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

# True if this Python has this checkout installed, with the tools for notebooks and tests.
is_ready() {
  "$1" -c '
import os, sys
from importlib.util import find_spec
specs = [find_spec(name) for name in "dotcount torch papermill nbconvert seaborn distributed hypothesis mypy".split()]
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
if $fresh; then
  python -m dotcount reproduce --scale "$scale" --fresh
fi

out=results/$scale/notebooks
mkdir -p "$out"
for notebook in notebooks/[0-9]*.ipynb; do
  name=$(basename "$notebook")
  echo "== $name"
  parameters=(-p scale "$scale")
  [[ $name != 0[12]_* ]] || parameters=() # these two are the same at every scale
  # Progress bars would be saved into the notebook; its messages still appear here.
  TQDM_DISABLE=1 HF_HUB_VERBOSITY=error python -m papermill "$notebook" "$out/$name" ${parameters[@]+"${parameters[@]}"} \
    --no-progress-bar --log-level ERROR --stderr-file /dev/fd/3 3> >(cat >&2) ||
    { echo "run_all.sh: $notebook failed; its output so far is in $out/$name" >&2 && exit 1; }
done
python -m nbconvert --to html --log-level ERROR --HTMLExporter.mathjax_url='' --HTMLExporter.require_js_url='' \
  --HTMLExporter.mermaid_js_url='' "$out"/*.ipynb
[[ $scale == demo ]] || python -m dotcount.experiments.report
echo "Done: see results/$scale"
