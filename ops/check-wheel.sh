#!/usr/bin/env bash
# Installs the built wheel away from the checkout, imports every module, and runs the main job.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
uv=${UV:-uv}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$uv" venv --quiet --python "$(cat "$root/.python-version")" env
"$uv" build --quiet --python env/bin/python --out-dir dist "$root"
"$uv" pip install --quiet --python env/bin/python "$(echo dist/*.whl)[cpu,train,parquet]"
export PATH=$work/env/bin:$PATH SPTNET_CACHE=$work/cache

python - "$root" <<'PYTHON'
import importlib
import sys
from pathlib import Path

import sptnet

source, installed = Path(sys.argv[1], "sptnet"), Path(sptnet.__file__).parent
for file in sorted(source.rglob("*.*", recurse_symlinks=True)):
    name = file.relative_to(source)
    if "__pycache__" not in name.parts and not (installed / name).exists():
        sys.exit(f"The wheel lacks {name}.")
    if file.suffix == ".py" and file.stem != "__main__":
        module = ".".join(["sptnet", *name.with_suffix("").parts])
        importlib.import_module(module.removesuffix(".__init__"))
PYTHON

flags=$(PYTHONPATH=$root/tests python - <<'PYTHON'
from pathlib import Path

from tiny_backbone import backbone_flags, draw_classes

draw_classes(Path("labelled"))
draw_classes(Path("incoming"), range(6), seed=1)
print(*backbone_flags(Path()))
PYTHON
)
# shellcheck disable=SC2086
sptnet-cli train labelled --out run $flags
sptnet-cli export run --out model
sptnet-cli stream model --state state --folder incoming >results.jsonl
sptnet-cli labels --state state >labels.csv

right=$(grep -cE '^(class-[0-3])/[^,]*,\1,' labels.csv)
echo "The installed wheel named $right of 48 images of known classes."
test "$right" -ge 43
