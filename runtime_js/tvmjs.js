// @ts-self-types="./tvmjs.d.ts"
// The interface of TVM's web runtime, on a bundle. docs/coming-from.md says what differs.
import { requestAmpleDevice } from "./ample-device.js";
import { MANIFEST, readDescription } from "./bundle.js";
import { requestAdapter } from "./device.js";
import { InputError } from "./errors.js";
import { CALIBRATIONS, Files, clearCache } from "./files.js";
import { Host } from "./host.js";
import { load } from "./index.js";
import { GpuTensor, checkShape } from "./tensors.js";
import { NDArray, TVMArray, upload } from "./tvmjs-arrays.js";
import { Canvas } from "./tvmjs-canvas.js";
import { Context, DLDevice, isGpu, unsupported } from "./tvmjs-context.js";
import { Scalar, VirtualMachine, Weights } from "./tvmjs-functions.js";
/** @import { Description, Manifest } from "./formats.js" */
/** @import { DType, Model, Progress } from "./types.js" */
/** @import { InitProgressReport } from "./tvmjs.js" */
/** @import { Owned } from "./tvmjs-context.js" */

export { DLDevice, NDArray, NDArray as Tensor, Scalar, TVMArray, VirtualMachine };

// C++'s minstd_rand, which TVM uses too, so that a seed gives a page the numbers that it had.
const [MULTIPLIER, MODULUS] = [48271, 2 ** 31 - 1];

const NO_PACKED_FUNCTIONS = "a bundle has only its model's functions: take them from createVirtualMachine()";
const NO_SAMPLING = "import with --state and --sample, and use generate.js";
const UNSUPPORTED = {
  getGlobalFunc: NO_PACKED_FUNCTIONS,
  listGlobalFuncNames: NO_PACKED_FUNCTIONS,
  registerFunc: NO_PACKED_FUNCTIONS,
  registerAsyncifyFunc: NO_PACKED_FUNCTIONS,
  registerObjectConstructor: NO_PACKED_FUNCTIONS,
  toPackedFunc: NO_PACKED_FUNCTIONS,
  registerAsyncServerFunc: 'in place of RPC, use load(folder, device="browser") in Python',
  makeShapeTuple: "a function takes its sizes from its arrays",
  ndarrayCacheUpdate: "import the model with the other weights",
  tensorCacheUpdate: "import the model with the other weights",
  concatEmbeddings: "concatenate them in the model",
  sampleTopPFromLogits: NO_SAMPLING,
  sampleTopPFromProb: NO_SAMPLING,
  applyRepetitionPenalty: NO_SAMPLING,
  applyPresenceAndFrequencyPenalty: NO_SAMPLING,
  applySoftmaxWithTemperature: NO_SAMPLING,
};

/** @type {typeof import("./tvmjs.js").instantiate} */
export async function instantiate(folder) {
  if (typeof folder !== "string" && !(folder instanceof URL))
    unsupported("instantiate() with a wasm's bytes", 'give the address of the bundle\'s folder, such as "/dist/"');
  const files = new Files(folder);
  const description = readDescription(await files.json("model.json"));
  const traits = description.traits.map(() => false);
  const shapes = await Host.create(await files.verified(description.wasm), description, traits);
  return /** @type {any} */ (new Instance(files, description, shapes));
}

/** @type {typeof import("./tvmjs.js").detectGPUDevice} */
export async function detectGPUDevice(powerPreference = "high-performance") {
  if (!globalThis.navigator?.gpu) return undefined;
  const adapter = await requestAdapter(navigator.gpu, { powerPreference });
  return { adapter, adapterInfo: adapter.info, device: await requestAmpleDevice(adapter) };
}

/** Pages pass its result to `instantiate`, which needs none. */
export function createPolyfillWASI() {
  return {};
}

/** @type {typeof import("./tvmjs.js").hasTensorInCache} */
export async function hasTensorInCache(folder) {
  if (!globalThis.caches) return false;
  const { records } = /** @type {Manifest} */ (await new Files(folder).json(MANIFEST));
  return (await Promise.all(records.map(({ sha256 }) => caches.match(new URL(sha256, CALIBRATIONS))))).every(Boolean);
}

export { hasTensorInCache as hasNDArrayInCache };
export const deleteTensorCache = clearCache;
export const deleteNDArrayCache = clearCache;

export class Instance {
  /** @type {Record<string, unknown>} */
  cacheMetadata = {};
  #context = new Context();
  /** @type {((report: InitProgressReport) => void)[]} */
  #listeners = [];
  /** @type {Promise<Model<any>> | undefined} */
  #model;
  /** @type {Canvas | undefined} */
  #canvas;
  #randomState = 1;
  #reported = false;
  #files;
  /** @type {import("./tvmjs-functions.js").Program} */
  #program;

  /** @param {Files} files @param {Description} description @param {Host} shapes */
  constructor(files, description, shapes) {
    this.#files = files;
    const [model, seed] = [() => this.#open(), () => this.#draw()];
    this.#program = { context: this.#context, description, shapes, model, seed, weightsGiven: new Map() };
    this.setSeed(Date.now());
  }

  /** @param {GPUDevice} device */
  initWebGPU(device) {
    this.#context.device = device;
    if (this.#program.description.unbounded) this.#program.shapes.allow(device);
  }

  dispose() {
    this.#context.dispose();
    this.#model?.then((model) => model.dispose()).catch(() => {});
  }

  // Scopes.

  beginScope() {
    this.#context.beginScope();
  }

  endScope() {
    this.#context.endScope();
  }

  /** @template T @param {() => T} action */
  withNewScope(action) {
    this.beginScope();
    try {
      return action();
    } finally {
      this.endScope();
    }
  }

  /** @template {Owned} T @param {T} object */
  attachToCurrentScope(object) {
    return this.#context.attach(() => object);
  }

  /** @template {Owned} T @param {T} object */
  detachFromCurrentScope(object) {
    return this.#context.detach(object);
  }

  /** @template {Owned} T @param {T} object */
  moveToParentScope(object) {
    return this.#context.attach(() => this.#context.detach(object), 2);
  }

  // Devices and values.

  /** @param {string | number} type */
  device(type, id = 0) {
    return new DLDevice(type, id, this.#context);
  }

  cpu(id = 0) {
    return this.device("cpu", id);
  }

  webgpu(id = 0) {
    return this.device("webgpu", id);
  }

  /** @param {number[] | number} shape @param {DType} dtype */
  empty(shape, dtype = "float32", device = this.cpu()) {
    const axes = [shape].flat();
    return this.#context.attach(() => new NDArray(this.#context, axes, dtype, device));
  }

  /** @param {number[]} shape @param {number} low @param {number} high @param {DLDevice} device */
  uniform(shape, low, high, device) {
    const data = new Float32Array(checkShape("uniform()", shape));
    for (let i = 0; i < data.length; i++) data[i] = low + (this.#draw() / MODULUS) * (high - low);
    return this.empty(shape, "float32", device).copyFrom(data);
  }

  /** @param {number} seed */
  setSeed(seed) {
    if (!Number.isInteger(seed) || seed < 0) throw new InputError("setSeed()", `${seed} is not a whole number from 0`);
    this.#randomState = seed % MODULUS || 1;
  }

  /** @param {number} value @param {string} dtype */
  scalar(value, dtype) {
    return new Scalar(value, dtype);
  }

  /** @param {unknown[]} items */
  makeTVMArray(items) {
    return this.#context.attach(() => new TVMArray(this.#context, items));
  }

  // Functions.

  /** @param {DLDevice} device */
  createVirtualMachine(device) {
    if (!isGpu(device)) unsupported(`a virtual machine on ${device}`, "a bundle runs on tvm.webgpu()");
    return this.#context.attach(() => new VirtualMachine(this.#program));
  }

  systemLib() {
    const getFunction = (/** @type {string} */ name) => unsupported(`the kernel '${name}'`, NO_PACKED_FUNCTIONS);
    return this.#context.attach(() => ({ getFunction, dispose() {} }));
  }

  async asyncLoadWebGPUPipelines() {
    await this.#loadAll();
  }

  /** Milliseconds a run, for each repeat. @param {() => void} run @param {DLDevice} device */
  async benchmark(run, device, number = 10, repeat = 1) {
    /** @param {number} count */
    const time = async (count) => {
      const start = performance.now();
      for (let i = 0; i < count; i++) this.withNewScope(run);
      await device.sync();
      return (performance.now() - start) / count;
    };
    await time(1);
    const times = [];
    while (times.length < repeat) times.push(await time(number));
    return times;
  }

  runtimeStatsText() {
    const sizes = [...this.#context.contents].map(({ value }) => /** @type {GpuTensor} */ (value).buffer.size);
    return `arrays-on-gpu=${sizes.length}, array-memory=${megabytes(sizes.reduce((a, b) => a + b, 0))} MB`;
  }

  // Weights.

  /** @param {(report: InitProgressReport) => void} listener */
  registerInitProgressCallback(listener) {
    this.#listeners.push(listener);
  }

  /** @param {string | URL} folder @param {DLDevice} device @param {any} [options] @param {unknown} [_type] @param {AbortSignal} [signal] */
  async fetchTensorCache(folder, device, options, _type, signal = options?.signal) {
    const { base } = this.#files;
    if (new Files(`${folder}`.replace(/(ndarray|tensor)-cache\.json$/, "")).base.href !== base.href) {
      const remedy = `import the model with those weights (--params), and give the bundle's address, ${base}`;
      unsupported(`weights from ${folder}`, remedy);
    }
    if (!isGpu(device)) unsupported(`weights on ${device}`, "give tvm.webgpu()");
    await this.#loadAll(signal);
    if (this.#program.description.buffers.some(({ kind }) => kind === "weight"))
      Object.assign(this.cacheMetadata, /** @type {Manifest} */ (await this.#files.json(MANIFEST, signal)).metadata);
  }

  /** @param {string} prefix */
  getParamsFromCache(prefix) {
    return this.#context.attach(() => new Weights(prefix));
  }

  /** @param {string[]} names */
  getParamsFromCacheByName(names) {
    return this.getParamsFromCache(names.join());
  }

  /** The functions hold their weights, so there is nothing else to let go of. */
  tensorCacheClear() {}

  // The canvas.

  /** @param {HTMLCanvasElement | OffscreenCanvas} canvas */
  bindCanvas(canvas) {
    this.#canvas = new Canvas(this.#context.device, canvas);
  }

  /** @param {NDArray} array */
  showImage(array) {
    const [context, canvas] = [this.#context, this.#canvas];
    if (!canvas) throw new InputError("showImage()", "there is no canvas", "call bindCanvas() first");
    const { content, shape: known } = NDArray.contentOf(array);
    /** @param {number[]} shape */
    const checked = (shape) => {
      if (shape.length === 2 && !shape.includes(0) && array.dtype === "uint32") return shape;
      const remedy = "give uint32[height, width], with red in the lowest byte; image.js shows other tensors";
      throw new InputError("showImage()", `the array is ${array.dtype}[${shape.join(", ")}]`, remedy);
    };
    if (known) checked(known);
    content.hold();
    const show = async () => {
      const value = await content.ready;
      const shape = checked(known ?? value.shape);
      const tensor = value instanceof GpuTensor ? value : upload(context, value);
      context.track(canvas.draw({ buffer: tensor.buffer, shape }));
      if (tensor !== value) tensor.dispose();
    };
    context.enqueue(() => show().finally(() => content.drop()));
  }

  clearCanvas() {
    const canvas = this.#canvas;
    this.#context.enqueue(() => this.#context.track(canvas?.draw()));
  }

  #draw() {
    return (this.#randomState = (this.#randomState * MULTIPLIER) % MODULUS);
  }

  /** The model, whose functions load when they are asked for. A failure leaves the next call to try again. */
  #open() {
    const { device } = this.#context;
    return (this.#model ??= load(this.#files.base, { device, functions: [] }).catch((error) => {
      this.#model = undefined;
      throw error;
    }));
  }

  /** Weights download while shaders compile, so whichever a page asks for first brings both. @param {AbortSignal} [signal] */
  async #loadAll(signal) {
    const start = performance.now();
    /** @param {Progress} progress */
    const onProgress = ({ loaded, total, compiled, shaders, fraction }) => {
      const timeElapsed = Math.ceil((performance.now() - start) / 1000);
      const text =
        `Loading ${megabytes(loaded)} of ${megabytes(total)} MB of weights and ${compiled} of ${shaders} shaders: ` +
        `${Math.floor(100 * fraction)}% completed, ${timeElapsed} secs elapsed.`;
      const report = { progress: fraction, timeElapsed, text, fetchedBytes: loaded, totalBytes: total };
      // A second load has nothing to do, and its 0 of 0 bytes would empty a page's bar.
      if (total || shaders || !this.#reported) for (const listener of this.#listeners) listener(report);
      this.#reported = true;
    };
    const names = this.#program.description.functions.map(({ name }) => name);
    await (await this.#open()).loadFunction(names, { onProgress, signal });
  }
}

// TVM has renamed these over the years, and pages use each spelling.
const own = Instance.prototype;
Object.assign(own, {
  asyncLoadWebGPUPiplines: own.asyncLoadWebGPUPipelines,
  registerFetchProgressCallback: own.registerInitProgressCallback,
  fetchNDArrayCache: own.fetchTensorCache,
  tensorCacheGet: own.getParamsFromCache,
  ndarrayCacheGet: own.getParamsFromCache,
  ndarrayCacheClear: own.tensorCacheClear,
});
for (const [name, remedy] of Object.entries(UNSUPPORTED))
  Reflect.set(own, name, () => unsupported(`${name}()`, remedy));

export class RPCServer {
  constructor() {
    unsupported("RPCServer", UNSUPPORTED.registerAsyncServerFunc);
  }
}

/** @param {number} bytes */
const megabytes = (bytes) => Math.ceil(bytes / 2 ** 20);
