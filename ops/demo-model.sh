#!/bin/sh
# demo-model.sh MODEL IMAGES: fills two folders with the demo's model and the images to stream.
set -eu
model=$1 images=$2

if [ -n "${SPTNET_MODEL_DIR:-}" ] || [ -f "$model/model.json" ]; then
    echo "There is a model already."
    exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
sptnet-cli demo --model-only --out "$work/demo"

# model.json arrives last and whole, so a job that was cut short starts again.
mv "$work/demo/model/model.json" "$work/demo/model/.model.json"
cp -R "$work/demo/stream/." "$images"
cp -R "$work/demo/model/." "$model"
mv "$model/.model.json" "$model/model.json"
