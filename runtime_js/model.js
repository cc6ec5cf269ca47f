// A loaded bundle. One call at a time has the host program and the buffers; the others wait their turn.
import { release, retain } from "./device.js";
import { DeviceError, InputError } from "./errors.js";
import { Executor, disposeAll } from "./executor.js";
import { Loader } from "./loading.js";
import { Shaders } from "./shaders.js";
import { checkInput, giveSeed } from "./tensors.js";
import { hurried } from "./waiting.js";
/** @import { RunOptions, Transfer } from "./index.js" */
/** @import { Call, CommandList, Description, Probe } from "./formats.js" */

// Each run that the GPU has not reached yet holds memory.
const MOST_RUNS_AHEAD = 64;

export class Model {
  /** @type {Map<number, number[] | null>} The loaded functions, with their states' lengths, or null if these are lost. */
  #loaded = new Map();
  /** @type {Promise<unknown> | undefined} */
  #lastTurn;
  /** @type {Set<Promise<unknown>>} The runs that have returned and that the GPU has not finished, oldest first. */
  #ahead = new Set();
  #life = new AbortController();
  #description;
  #host;
  #shaders;
  #executor;
  #loader;

  /** @param {import("./files.js").Files} files @param {Description} description @param {GPUDevice} device @param {import("./host.js").Host} host */
  constructor(files, description, device, host) {
    retain(device);
    this.device = device;
    this.functions = Object.fromEntries(description.functions.map((entry) => [entry.name, structuredClone(entry)]));
    this.#description = description;
    this.#host = host;
    this.#shaders = new Shaders(files, device, description);
    this.#executor = new Executor(device, description, this.#shaders);
    this.#loader = new Loader(files, description, device, host, this.#shaders, this.#executor.buffers);
  }

  /** What `load` does. @param {Model} model @param {readonly string[]} names @param {Transfer} options */
  static loadForFirstRun(model, names, options) {
    const indices = [names].flat().map((name) => model.#indexOf(name));
    return model.#inTurn(() => model.#load(indices, true, options));
  }

  /** For profiles. @param {Model} model @param {Probe | undefined} probe */
  static watch(model, probe) {
    model.#executor.probe = probe;
  }

  /** @param {Record<string, unknown>} inputs @param {RunOptions} [options] */
  async run(inputs, { function: name = this.#defaultName(), outputs: asked, keepOnGpu = false, seed, signal } = {}) {
    const index = this.#indexOf(name);
    const { inputs: specs, outputs, states } = this.#description.functions[index];
    const given = new Map(Object.entries(inputs ?? {}));
    giveSeed(specs, given, seed);
    const kept = keepOnGpu && keepOnGpu !== true ? [keepOnGpu].flat() : undefined;
    const wanted = asked && [asked, kept ?? []].flat();
    for (const key of given.keys()) {
      if (states.includes(key))
        throw new InputError(
          `input '${key}'`,
          "it is a cache that stays on the GPU",
          "leave it out; reset() empties it",
        );
      find("input", specs, key);
    }
    for (const key of wanted ?? kept ?? []) find("output", outputs, key);
    /** @type {Call} */
    const call = {
      inputs: specs.map((spec) => checkInput(spec, given.get(spec.name))),
      outputs: outputs.map(({ name, dtype, wide }) =>
        wanted?.includes(name) === false ? undefined : { name, dtype, wide, keep: kept?.includes(name) ?? !!keepOnGpu },
      ),
      signal,
    };
    const toRead = call.inputs.filter(
      ({ gpu, wide }, i) =>
        gpu && (specs[i].values || !gpu.wide !== !wide || Reflect.get(gpu, "device") !== this.device),
    );
    if (this.#lastTurn || !this.#loaded.has(index) || toRead.length) keepInputs(call);

    return this.#inTurn(async (endTurn) => {
      signal?.throwIfAborted();
      if (!this.#loaded.has(index)) await this.#load([index], true, { signal });
      for (const input of toRead) Object.assign(input, await input.gpu?.read(), { gpu: undefined });
      const lengths = this.#loaded.get(index);
      if (!lengths) throw new DeviceError(`function '${name}'`, "its state was lost in a GPU error", "call reset()");
      try {
        // The next run of a function with state depends on whether this one succeeds.
        const result = await this.#follow(this.#host.start(index, call.inputs, lengths), call, !states.length, endTurn);
        if (states.length) this.#loaded.set(index, [...result.values]);
        return Object.fromEntries(
          outputs.flatMap(({ name }) => (result.outputs.has(name) ? [[name, result.outputs.get(name)]] : [])),
        );
      } catch (error) {
        if (error instanceof DeviceError && states.length) this.#loaded.set(index, null);
        this.#recoverFrom(error);
        throw error;
      }
    });
  }

  memory() {
    return this.#executor.buffers.sizes();
  }

  /** @param {string} [name] */
  async reset(name) {
    const only = name === undefined ? undefined : this.#indexOf(name);
    await this.#inTurn(async () => {
      for (const index of this.#loaded.keys()) if (index === (only ?? index)) this.#startEmpty(index);
    });
  }

  /** @param {string | readonly string[]} names @param {Transfer} [options] */
  async loadFunction(names, options = {}) {
    const indices = [names].flat().map((name) => this.#indexOf(name));
    await this.#inTurn(() => this.#load(indices, false, options));
  }

  /** @param {string} name */
  async releaseFunction(name) {
    const index = this.#indexOf(name);
    await this.#inTurn(async () => this.#loaded.delete(index) && this.#sweep());
  }

  dispose() {
    if (this.#life.signal.aborted) return;
    this.#life.abort(new DeviceError("model", "it has been disposed of", "load it again"));
    this.#executor.buffers.dispose();
    release(this.device);
  }

  #defaultName() {
    const { functions } = this.#description;
    return functions.length === 1 ? functions[0].name : "main";
  }

  /** @param {string} name */
  #indexOf(name) {
    return find("function", this.#description.functions, name);
  }

  /** @param {number} index */
  #startEmpty(index) {
    this.#loaded.set(index, Array(this.#description.functions[index].states.length).fill(0));
  }

  /** Call `work` after all earlier calls, or at once if there are none. @template T @param {(endTurn: () => void) => Promise<T>} work */
  async #inTurn(work) {
    const earlier = this.#lastTurn;
    let endTurn = () => {};
    const turn = new Promise((resolve) => {
      endTurn = () => resolve(this.#lastTurn === turn && (this.#lastTurn = undefined));
    });
    this.#lastTurn = turn;
    try {
      if (earlier) await earlier;
      this.#life.signal.throwIfAborted();
      return await work(endTurn);
    } finally {
      endTurn();
      if (this.#life.signal.aborted) this.#executor.buffers.dispose();
      this.#life.signal.throwIfAborted();
    }
  }

  /** Run a list and those that follow it. @param {CommandList} list @param {Call} call @param {() => void} [endTurn] */
  async #follow(list, call, endsEarly = false, endTurn = undefined) {
    const wanted = call.outputs.filter(Boolean);
    const staysOnGpu = wanted.length > 0 && wanted.every((output) => output?.keep);
    for (;;) {
      const lacking = this.#executor.commands.lacking(list.commands);
      if (lacking.length) {
        keepInputs(call);
        await Promise.all(lacking.map((shader) => this.#shaders.compile(shader)));
      }
      const isFree = list.complete && endsEarly;
      const { outputs, words } = await this.#executor.submit(list, call, !(isFree && staysOnGpu));
      if (isFree) endTurn?.();
      try {
        const reads = await (isFree && staysOnGpu ? this.#runAhead(words, call) : words);
        call.signal?.throwIfAborted();
        this.#life.signal.throwIfAborted();
        if (list.complete) return { outputs, values: list.values };
        list = this.#host.resume(reads ?? []);
      } catch (error) {
        disposeAll(outputs);
        throw error;
      }
    }
  }

  /** Leave a run to the GPU, and wait only if too many are ahead of it. @param {Promise<unknown>} outcome @param {Call} call */
  async #runAhead(outcome, { signal }) {
    /** @type {Promise<unknown>} */
    const ended = outcome.catch((error) => this.#recoverFrom(error)).finally(() => this.#ahead.delete(ended));
    const due = [...this.#ahead].at(signal ? -1 : -MOST_RUNS_AHEAD); // what is queued can no longer be aborted
    this.#ahead.add(ended);
    if (due) await hurried(this.device, due);
  }

  /** A buffer whose allocation failed stays invalid, so start afresh. @param {unknown} error */
  #recoverFrom(error) {
    if (error instanceof DeviceError) this.#inTurn(async () => this.#sweep()).catch(() => {});
  }

  /** Free the activations, and all that no loaded function needs. */
  #sweep() {
    const { functions, buffers } = this.#description;
    const needed = new Set(
      [...this.#loaded].flatMap(([index, lengths]) =>
        functions[index].buffers.filter((buffer) => lengths || buffers[buffer].kind !== "state"),
      ),
    );
    this.#executor.buffers.keepOnly((buffer) => needed.has(buffer));
  }

  /** Load functions, then derive what their kernels need. @param {number[]} indices @param {boolean} forFirstRun @param {Transfer} options */
  async #load(indices, forFirstRun, { onProgress, signal }) {
    try {
      await this.#loader.load(indices, forFirstRun, onProgress, [this.#life.signal, ...(signal ? [signal] : [])]);
      for (const index of indices) {
        if (this.#loaded.has(index)) continue;
        const list = this.#host.prepare(index);
        if (list.sizes.some(Boolean)) await this.#follow(list, { inputs: [], outputs: [], signal });
        this.#startEmpty(index);
      }
    } catch (error) {
      this.#sweep();
      throw error;
    }
  }
}

/** The upload comes later, when the caller may have reused the arrays. @param {Call} call */
function keepInputs({ inputs }) {
  for (const input of inputs) {
    const { data } = input;
    // A Buffer's own `slice` copies nothing.
    input.data = ArrayBuffer.isView(data) ? Uint8Array.prototype.slice.call(data) : data?.slice();
  }
}

/** @param {string} kind @param {{ name: string }[]} entries @param {string} name */
function find(kind, entries, name) {
  const index = entries.findIndex((entry) => entry.name === name);
  if (index >= 0) return index;
  const names = entries.map((entry) => `'${entry.name}'`).join(", ") || "none";
  throw new InputError(`${kind} '${name}'`, `the model has no such ${kind}`, `it has ${names}`);
}
