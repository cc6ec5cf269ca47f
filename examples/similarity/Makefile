# Needs webgpu-compile and tokenizers on the PATH's Python: `make demo` at the top of the repository sees to that.
MODEL := hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx

.PHONY: rank
rank: dist.work/build.done dist.work/export-params.done
	python rank.py

dist.work/import.done:
	webgpu-compile import $(MODEL)

dist.work/build.done: dist.work/import.done $(wildcard tuning.jsonl)
	webgpu-compile build

dist.work/export-params.done: dist.work/import.done
	webgpu-compile export-params

# Each stage lists the other files that it read or wrote, so it runs again if one has changed or is gone.
-include $(wildcard dist.work/*.d)
