"""Writing the output folder: model.json, the host program, shaders, the runtime and the weight shards."""
