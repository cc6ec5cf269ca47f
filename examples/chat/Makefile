# `make` builds the static folder dist/. `make chat` talks in the terminal, and `make serve` in a page.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
# --precision f16, --quantize q8 or --quantize q4 make the download smaller.
IMPORT_FLAGS ?=
PORT ?= 8000
COMPILE := webgpu-compile -o dist/model --work-dir dist.work
TOKENIZER := dist/tokenizer.json dist/tokenizer_config.json
# Recipes read this from the environment, so that the shell leaves its spaces and brackets alone.
export SOURCE := $(MODEL:~/%=$(HOME)/%)

.PHONY: all chat serve
.DELETE_ON_ERROR:

all: dist.work/build.done dist.work/export-params.done $(TOKENIZER) dist/index.html dist/main.js dist/tokenizers.js

chat: dist.work/build.done dist.work/export-params.done $(TOKENIZER)
	python chat.py

serve: all
	python -m http.server $(PORT) --bind 127.0.0.1 --directory dist

model.onnx $(TOKENIZER) &: export.py
	python export.py "$$SOURCE" model.onnx dist

dist.work/import.done: model.onnx
	$(COMPILE) import $< --state --sample logits $(IMPORT_FLAGS)

dist.work/build.done: dist.work/import.done $(wildcard tuning.jsonl)
	$(COMPILE) build

dist.work/export-params.done: dist.work/import.done
	$(COMPILE) export-params

# Each stage lists the other files that it read or wrote, so it runs again if one has changed or is gone.
-include $(wildcard dist.work/*.d)

dist/index.html dist/main.js: dist/%: %
	mkdir -p dist
	cp $< $@

dist/tokenizers.js: package.json
	npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	mkdir -p dist
	cp node_modules/@huggingface/tokenizers/dist/tokenizers.min.mjs $@
