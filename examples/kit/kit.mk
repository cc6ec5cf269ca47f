# Copies the kit, and the files named in PAGE, into dist/, and adds `make serve`. Include it after the rule `all`.
KIT := $(dir $(lastword $(MAKEFILE_LIST)))
PORT ?= 8000

.PHONY: all serve

all: dist/kit.css dist/kit.js $(addprefix dist/,$(PAGE))

serve: all
	python -m http.server $(PORT) --bind 127.0.0.1 --directory dist

dist/kit.js: $(KIT)kit.js
	mkdir -p dist
	cp $< $@

# These are shared with `webgpu-compile serve`, and come from the installed package.
dist/kit.css dist/conversation.js dist/conversation.css: dist/%:
	mkdir -p dist
	cp "$$(python -c 'import webgpu_compile.compiler.devices.browser.pages as p; print(*p.__path__)')/$*" $@

$(addprefix dist/,$(PAGE)): dist/%: %
	mkdir -p dist
	cp $< $@
