# `make` builds the bundle dist/ for main.js, and `make remove-background` one executable that holds both.
MODEL ?= hf://briaai/RMBG-1.4/onnx/model_quantized.onnx
# Recipes read this from the environment, so that the shell leaves its spaces and brackets alone.
export SOURCE := $(MODEL:~/%=$(HOME)/%)

.PHONY: all
.DELETE_ON_ERROR:

all: dist.work/build.done dist.work/export-params.done

remove-background: main.js deno.json dist.work/build.done dist.work/export-params.done
	deno compile --allow-read --allow-write --allow-env --include dist --output $@ main.js

dist.work/import.done: $(if $(filter hf://%,$(SOURCE)),,$(subst $() ,\ ,$(SOURCE)))
	webgpu-compile import "$$SOURCE" --keep-output output

dist.work/build.done: dist.work/import.done dist/model.json $(wildcard tuning.jsonl)
	webgpu-compile build

dist.work/export-params.done: dist.work/import.done dist/ndarray-cache.json
	webgpu-compile export-params

# With no recipe, these make a stage run again if its file is gone.
dist/model.json dist/ndarray-cache.json:
