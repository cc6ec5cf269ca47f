# `make` builds the static folder dist/, and `make serve` shows it.
# Any Whisper as ONNX: a repository on the hub, or a folder.
MODEL ?= hf://Xenova/whisper-tiny
# --variant quantized or --quantize q8 make the download smaller.
IMPORT_FLAGS ?=
BUILD_FLAGS ?=
COMPILE := webgpu-compile -o dist/model --work-dir dist.work
# Recipes read this from the environment, so that the shell leaves its spaces and brackets alone.
export SOURCE := $(MODEL:~/%=$(HOME)/%)

.DELETE_ON_ERROR:

all: dist.work/build.done dist.work/export-params.done dist/tokenizers.js

features.onnx: features.py
	python features.py "$$SOURCE" $@

dist.work/import.done: features.onnx
	$(COMPILE) import "$$SOURCE" $(IMPORT_FLAGS) import features.onnx --add --function features

dist.work/build.done: dist.work/import.done $(wildcard tuning.jsonl)
	$(COMPILE) build $(BUILD_FLAGS)

dist.work/export-params.done: dist.work/import.done
	$(COMPILE) export-params

# Each stage lists the other files that it read or wrote, so it runs again if one has changed or is gone.
-include $(wildcard dist.work/*.d)

dist/tokenizers.js: package.json
	npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	mkdir -p dist
	cp node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs $@

PAGE := index.html main.js sound.js whisper.js
include ../kit/kit.mk
