# `make` builds the static folder dist/, and `make serve` shows it. Exporting needs torch and transformers.
MODEL ?= microsoft/resnet-50
PORT ?= 8000
COMPILE := webgpu-compile -o dist/model --work-dir dist.work

.PHONY: all serve
.DELETE_ON_ERROR:

all: dist.work/build.done dist.work/export-params.done dist/index.html dist/main.js dist/labels.json

serve: all
	python -m http.server $(PORT) --bind 127.0.0.1 --directory dist

model.onnx labels.json &: export.py
	python export.py $(MODEL)

dist.work/import.done: model.onnx
	$(COMPILE) import $<

dist.work/build.done: dist.work/import.done $(wildcard tuning.jsonl)
	$(COMPILE) build

dist.work/export-params.done: dist.work/import.done
	$(COMPILE) export-params

dist/index.html dist/main.js dist/labels.json: dist/%: %
	mkdir -p dist
	cp $< $@
