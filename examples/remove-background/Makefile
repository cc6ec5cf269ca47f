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
	printf %s "$$SOURCE" > dist.work/source

# Another MODEL is imported even if its file is the older one.
ifeq ($(origin MODEL),command line)
ifneq ($(SOURCE),$(file <dist.work/source))
.PHONY: dist.work/import.done
endif
endif

dist.work/build.done: dist.work/import.done $(wildcard tuning.jsonl)
	webgpu-compile build

dist.work/export-params.done: dist.work/import.done
	webgpu-compile export-params

# Each stage lists the other files that it read or wrote, so it runs again if one has changed or is gone.
-include $(wildcard dist.work/*.d)
