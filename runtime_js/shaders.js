// A bundle's shaders: their text, which a load fetches, and their pipelines, which are compiled when they are wanted.
import { entry } from "./bundle.js";
import { IN_DENO, watched } from "./device.js";
import { DeviceError, messageOf } from "./errors.js";
/** @import { Description, Pipeline } from "./formats.js" */

/** @type {Record<string, GPUBufferBindingType>} */
const BINDING_TYPES = { read: "read-only-storage", read_write: "storage", uniform: "uniform" };

export class Shaders {
  /** @type {Pipeline[]} Those that are ready. */
  pipelines = [];
  /** @type {string[]} */
  #sources = [];
  /** @type {Promise<void>[]} */
  #compiling = [];
  #files;
  #device;
  #description;

  /** @param {import("./files.js").Files} files @param {GPUDevice} device @param {Description} description */
  constructor(files, device, description) {
    this.#files = files;
    this.#device = device;
    this.#description = description;
  }

  /** @param {number} index @param {AbortSignal} signal */
  async fetch(index, signal) {
    const file = entry(this.#description.shaders, index);
    this.#sources[index] ??= new TextDecoder().decode(await this.#files.verified(file, signal));
  }

  /** @param {number} index */
  length(index) {
    return this.#sources[index]?.length ?? 0;
  }

  /** @param {number} index */
  compile(index) {
    return (this.#compiling[index] ??= this.#compile(index).catch((error) => {
      delete this.#compiling[index];
      throw error;
    }));
  }

  /** @param {number} index */
  async #compile(index) {
    const device = this.#device;
    const source = entry(this.#sources, index);
    const { path, bindings, features } = this.#description.shaders[index];
    // Tint demands this line and naga refuses it, so the file has none.
    const code = features.includes("subgroups") ? `enable subgroups;\n${source}` : source;
    const [{ layout, pending }, verdict] = watched(device, path, () => {
      const entries = bindings.map((kind, binding) => ({
        binding,
        visibility: GPUShaderStage.COMPUTE,
        buffer: { type: BINDING_TYPES[kind], hasDynamicOffset: kind === "uniform" },
      }));
      const layout = device.createBindGroupLayout({ entries });
      // Deno compiles at once either way, and 2.6 refuses every call of the second.
      const pending = device[IN_DENO ? "createComputePipeline" : "createComputePipelineAsync"]({
        label: path,
        layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
        compute: { module: device.createShaderModule({ label: path, code }), entryPoint: "main" },
      });
      return { layout, pending };
    });
    const pipeline = await Promise.resolve(pending).catch(async (error) => {
      await verdict; // which has the compiler's own message
      throw new DeviceError(path, `it does not compile: ${messageOf(error)}`);
    });
    await verdict;
    this.pipelines[index] = { pipeline, layout };
  }
}
