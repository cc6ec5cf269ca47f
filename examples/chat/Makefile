# `make` builds the static folder dist/, and `make serve` shows it.
# onnxruntime-genai's builder writes this model as ONNX, which needs torch and transformers...
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
BUILDER_FLAGS ?= --precision fp32 --execution_provider cpu --extra_options hf_token=false
# ...unless this names ONNX that exists: hf://OWNER/REPO, or a folder.
ONNX ?=
IMPORT_FLAGS ?=
BUILD_FLAGS ?=
COMPILE := webgpu-compile -o dist/model --work-dir dist.work
# Recipes read these from the environment, so that the shell leaves their spaces and brackets alone.
export WEIGHTS := $(MODEL:~/%=$(HOME)/%)
export SOURCE := $(or $(ONNX:~/%=$(HOME)/%),onnx)

.DELETE_ON_ERROR:

all: dist.work/build.done dist.work/export-params.done $(addprefix dist/,tokenizers.js jinja.js conversation.js conversation.css)

onnx/genai_config.json:
	python -m onnxruntime_genai.models.builder $$(test -d "$$WEIGHTS" && echo --input || echo --model_name) "$$WEIGHTS" \
		--output onnx --cache_dir builder.work $(BUILDER_FLAGS)

dist.work/import.done: $(if $(ONNX),,onnx/genai_config.json)
	$(COMPILE) import "$$SOURCE" $(IMPORT_FLAGS)

dist.work/build.done: dist.work/import.done $(wildcard tuning.jsonl)
	$(COMPILE) build $(BUILD_FLAGS)

dist.work/export-params.done: dist.work/import.done
	$(COMPILE) export-params

# Each stage lists the other files that it read or wrote, so it runs again if one has changed or is gone.
-include $(wildcard dist.work/*.d)

dist/tokenizers.js dist/jinja.js &: package.json
	npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	mkdir -p dist
	cp node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs dist/tokenizers.js
	cp node_modules/@huggingface/jinja/dist/index.js dist/jinja.js

PAGE := index.html main.js
include ../kit/kit.mk
