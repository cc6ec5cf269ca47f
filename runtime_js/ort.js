// @ts-self-types="./ort.d.ts"
// onnxruntime-web's InferenceSession and env, on a bundle.
import { requestAmpleDevice } from "./ample-device.js";
import { requestAdapter } from "./device.js";
import { DeviceError, InputError } from "./errors.js";
import { load } from "./index.js";
import { Conversions } from "./ort-buffers.js";
import {
  GPU_TYPES,
  Tensor,
  fromResult,
  metadataOf,
  requiredInputs,
  shapeFor,
  toInput,
  unsupported,
} from "./ort-tensor.js";
/** @import { Model, Signature } from "./types.js" */

export { Tensor };

/** @type {GPUDevice | Promise<GPUDevice> | undefined} */
let shared;

const settings = {
  logLevel: "warning",
  versions: { common: "1.31.1" }, // whose interface this is
  wasm: {},
  webgl: {},
  webgpu: {
    profiling: {},
    /** @type {GPUPowerPreference} */
    powerPreference: "high-performance",
    forceFallbackAdapter: false,
    /** @type {GPUAdapter | undefined} */
    adapter: undefined,
    /** Once it is open, the device itself, which programs use with or without `await`. */
    get device() {
      return (shared ??= openShared().catch((error) => ((shared = undefined), Promise.reject(error))));
    },
    set device(device) {
      shared = device;
    },
  },
};

// Each bundle brings a copy of this module. As in one library, they have one device, so GPU tensors pass between them.
const ENV = Symbol.for("webgpu-compile.ort.env");
/** @type {typeof settings} */
export const env = Reflect.get(globalThis, ENV) ?? settings;
Reflect.set(globalThis, ENV, env);

async function openShared() {
  const { powerPreference, forceFallbackAdapter } = env.webgpu;
  const gpu = globalThis.navigator?.gpu;
  if (!gpu && !env.webgpu.adapter && globalThis.isSecureContext === undefined)
    throw new DeviceError("WebGPU", "it is not available here", "in Node, set env.webgpu.adapter");
  const adapter = env.webgpu.adapter ?? (await requestAdapter(gpu, { powerPreference, forceFallbackAdapter }));
  const device = await requestAmpleDevice(adapter);
  env.webgpu.adapter = adapter;
  device.lost.then(() => shared === device && (shared = env.webgpu.adapter = undefined));
  return (shared = device);
}

export class InferenceSession {
  #model;
  #signature;
  /** @type {Set<string>} */
  #onGpu;
  /** @type {Promise<unknown>} */
  #runsEnded = Promise.resolve();
  #isReleased = false;

  /** @param {unknown} address The bundle's folder, with `#NAME` if it has several functions. @param {any} [options] */
  static async create(address, options = {}) {
    const [folder, name] = typeof address === "string" || address instanceof URL ? `${address}`.split("#") : [];
    if (folder === undefined || /\.(onnx|ort)(\?|$)/.test(folder))
      throw unsupported("a model's file or bytes", "compile the model, and give create() the bundle's folder");
    const device = options.executionProviders?.find((/** @type {any} */ each) => each.device)?.device;
    const model = await load(folder, {
      device: device ?? (await env.webgpu.device),
      functions: name ? [name] : undefined,
    });
    try {
      return new InferenceSession(model, name, options);
    } catch (error) {
      model.dispose();
      throw error;
    }
  }

  /** @param {Model<any>} model @param {string | undefined} name @param {any} options */
  constructor(model, name, { preferredOutputLocation: wish, freeDimensionOverrides: sizes = {} }) {
    const names = Object.keys(model.functions);
    const signature = model.functions[name || (names.length > 1 ? "main" : names[0])];
    if (!signature)
      throw new InputError(
        "create()",
        "the bundle has several functions",
        `add #${names.join(" or #")} to its address`,
      );
    if (signature.states.length) {
      const remedy = "use generate.js, or import the .onnx file by itself, without --state and --sample";
      throw new InputError(
        `function '${signature.name}'`,
        "it keeps its caches, so a session cannot pass them",
        remedy,
      );
    }
    this.#model = model;
    this.#signature = signature;
    this.#onGpu = outputsOnGpu(signature, wish);
    this.inputMetadata = requiredInputs(signature).map((spec) => metadataOf(spec, sizes));
    this.outputMetadata = signature.outputs.map((spec) => metadataOf(spec, sizes));
    this.inputNames = this.inputMetadata.map(({ name }) => name);
    this.outputNames = this.outputMetadata.map(({ name }) => name);
  }

  /** `(feeds, options)` or `(feeds, fetches, options)`. @param {Record<string, Tensor>} feeds @param {any} [second] @param {any} [third] */
  async run(feeds, second = {}, third = {}) {
    if (this.#isReleased) throw new InputError("run()", "the session has been released", "create another");
    const running = this.#run(feeds, second, third).catch((error) => Promise.reject(inOrtsTerms(error)));
    this.#runsEnded = Promise.allSettled([this.#runsEnded, running]).then(() => {});
    return running;
  }

  /** @param {Record<string, Tensor>} feeds @param {any} second @param {any} third */
  async #run(feeds, second, third) {
    const asked = fetchesOf(second, this.outputNames);
    const options = asked ? third : second;
    if (options.terminate) throw new InputError("run()", "it was asked to terminate");
    if (options.activeLoraAdapters?.length) throw unsupported("a LoRA adapter", "merge it into the weights");
    const fetches = asked ?? new Map(this.outputNames.map((name) => [name, null]));
    const outputs = [...fetches.keys()];
    const keepOnGpu = outputs.filter((name) => {
      const target = fetches.get(name);
      return target ? target.location === "gpu-buffer" : this.#onGpu.has(name);
    });

    const conversions = new Conversions(this.#model.device);
    /** @type {Record<string, any>} */
    let results = {};
    /** @type {Tensor[]} */
    const made = [];
    try {
      const inputs = Object.entries(feeds).map(([name, feed]) => [name, this.#input(name, feed, conversions)]);
      const running = this.#model.run(Object.fromEntries(inputs), {
        function: this.#signature.name,
        outputs,
        keepOnGpu,
      });
      // A value that does not fit explains any other failure of the run.
      results = await running.catch((error) => conversions.finish().then(() => Promise.reject(error)));
      await conversions.finish();
      // The caller's own shaders would never hear of a fault.
      await Promise.all(keepOnGpu.map((name) => results[name].ready()));
      const entries = [...fetches].map(([name, target]) => {
        const [where, result] = [`output '${name}'`, results[name]];
        if (target) return [name, fill(where, target, result, conversions)];
        made.push(result.buffer ? conversions.output(where, result) : fromResult(result));
        return [name, made.at(-1)];
      });
      await conversions.finish();
      return Object.fromEntries(entries);
    } catch (error) {
      for (const tensor of [...made, ...Object.values(results)]) tensor.dispose?.();
      throw error;
    } finally {
      conversions.dispose();
    }
  }

  /** Runs that are under way end first. */
  async release() {
    this.#isReleased = true;
    await this.#runsEnded;
    this.#model.dispose();
  }

  startProfiling() {
    throw unsupported("a session's profile", "use `bench --device chromium --profile`");
  }

  endProfiling() {
    this.startProfiling();
  }

  /** @param {string} name @param {Tensor} feed @param {Conversions} conversions */
  #input(name, feed, conversions) {
    const where = `input '${name}'`;
    if (!feed?.dims) throw new InputError(where, "it is not a Tensor", "give new Tensor(type, data, dims)");
    const spec = this.#signature.inputs.find((each) => each.name === name);
    if (feed.location !== "gpu-buffer") return toInput(feed, spec);
    const tensor = conversions.input(where, feed, spec?.wide && spec.dtype === feed.type);
    return Object.assign(tensor, { shape: shapeFor(tensor.shape, spec) });
  }
}

export default { InferenceSession, Tensor, env };

/** The runtime's remedy for a wrong input speaks of its own tensors. @param {any} error */
function inOrtsTerms(error) {
  const [, type, dims] = /^give \{ data, shape \} with (\w+) data and the shape (.*)/.exec(error?.remedy) ?? [];
  return type ? new InputError(error.where, error.reason, `give new Tensor("${type}", data, ${dims})`) : error;
}

/** @param {Signature} signature @param {string | Record<string, string>} [wish] */
function outputsOnGpu({ outputs }, wish = "cpu") {
  const names = new Set();
  for (const { name, dtype } of outputs) {
    const location = typeof wish === "string" ? wish : Object.hasOwn(wish, name) ? wish[name] : "cpu";
    if (location === "gpu-buffer" && GPU_TYPES.includes(dtype)) names.add(name);
    else if (!location.startsWith("cpu"))
      throw unsupported(`output '${name}', of ${dtype} in a ${location}`, 'use "cpu"');
  }
  return names;
}

/** Each output that is asked for, with its preallocated tensor or null; nothing if `given` is the options. @param {any} given @param {string[]} names */
function fetchesOf(given, names) {
  /** @type {[string, Tensor | null][]} */
  const entries = Array.isArray(given)
    ? given.map((name) => [name, null])
    : Object.entries(given).filter(([name, value]) => value?.dims || (value === null && names.includes(name)));
  if (entries.length) return new Map(entries);
  if (Array.isArray(given)) throw new InputError("fetches", "it is empty", "name an output, or leave it out");
}

/** @param {string} where @param {Tensor} target @param {any} result @param {Conversions} conversions */
function fill(where, target, result, conversions) {
  const [wanted, found] = [`${result.dtype} [${result.shape}]`, `${target.type} [${target.dims}]`];
  if (wanted !== found) throw new InputError(where, `it is ${wanted}, and its preallocated tensor is ${found}`);
  if (result.buffer) {
    conversions.write(where, result, target.gpuBuffer);
    result.dispose();
  } else target.data.set(fromResult(result).data);
  return target;
}
