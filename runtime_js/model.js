// A loaded bundle. One call at a time has the host program and the buffers; the others wait their turn.
import { MANIFEST, entry, readManifest } from "./bundle.js";
import { release, retain, watched } from "./device.js";
import { DeviceError, InputError, damaged } from "./errors.js";
import { Executor, disposeAll } from "./executor.js";
import { checkInput, giveSeed } from "./tensors.js";
import { inLanes, streamWeights } from "./weights.js";
/** @import { RunOptions, Transfer } from "./index.js" */
/** @import { Call, CommandList, Description, Manifest } from "./formats.js" */

const SHADER_DOWNLOADS = 16;

export class Model {
  /** @type {Map<number, number[] | null>} The loaded functions, with their states' lengths, or null if these are lost. */
  #loaded = new Map();
  /** @type {Promise<unknown> | undefined} */
  #lastTurn;
  /** @type {Manifest | undefined} */
  #manifest;
  #life = new AbortController();
  #files;
  #description;
  #host;
  #executor;

  /** @param {import("./files.js").Files} files @param {Description} description @param {GPUDevice} device @param {import("./host.js").Host} host */
  constructor(files, description, device, host) {
    retain(device);
    this.device = device;
    this.functions = Object.fromEntries(description.functions.map((entry) => [entry.name, structuredClone(entry)]));
    this.#files = files;
    this.#description = description;
    this.#host = host;
    this.#executor = new Executor(device, description);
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
    if (this.#lastTurn || !this.#loaded.has(index) || toRead.length) {
      // The upload comes later, when the caller may have reused the arrays. A Buffer's own `slice` copies nothing.
      for (const input of call.inputs) {
        const { data } = input;
        input.data = ArrayBuffer.isView(data) ? Uint8Array.prototype.slice.call(data) : data?.slice();
      }
    }

    return this.#inTurn(async (endTurn) => {
      signal?.throwIfAborted();
      if (!this.#loaded.has(index)) await this.#load([index], { signal });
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
        // A buffer whose allocation failed stays invalid, so start afresh.
        if (error instanceof DeviceError) {
          if (states.length) this.#loaded.set(index, null);
          this.#inTurn(async () => this.#sweep()).catch(() => {});
        }
        throw error;
      }
    });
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
    await this.#inTurn(() => this.#load(indices, options));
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
    for (;;) {
      const { outputs, words } = await this.#executor.execute(
        list,
        call,
        list.complete && endsEarly ? endTurn : undefined,
      );
      for (const signal of [call.signal, this.#life.signal]) {
        if (signal?.aborted) disposeAll(outputs);
        signal?.throwIfAborted();
      }
      if (list.complete) return { outputs, values: list.values };
      list = this.#host.resume(words);
    }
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

  /** Download weights while the shaders compile, then derive what the kernels need. @param {number[]} asked @param {Transfer} options */
  async #load(asked, { onProgress, signal: callers }) {
    const indices = asked.filter((index) => !this.#loaded.has(index));
    const failure = new AbortController();
    const signal = AbortSignal.any([failure.signal, this.#life.signal, ...(callers ? [callers] : [])]);
    /** @param {Promise<unknown>[]} tasks */
    const settle = (tasks) => Promise.all(tasks.map((task) => task.catch((error) => failure.abort(error))));
    try {
      await Promise.all([
        settle([this.#loadShaders(indices, signal, settle)]),
        settle([this.#loadWeights(indices, { onProgress, signal }).then(settle)]),
      ]);
      signal.throwIfAborted();
      for (const index of indices) {
        await this.#follow(this.#host.prepare(index), { inputs: [], outputs: [], signal });
        this.#startEmpty(index);
      }
    } catch (error) {
      this.#sweep();
      throw error;
    }
  }

  /** @param {number[]} indices @param {AbortSignal} signal @param {(tasks: Promise<unknown>[]) => Promise<unknown>} settle */
  async #loadShaders(indices, signal, settle) {
    const { commands } = this.#executor;
    const wanted = new Set(indices.flatMap((index) => commands.shadersWanted(this.#host.prepare(index).commands)));
    /** @type {Promise<unknown>[]} */
    const compiling = [];
    await settle(
      inLanes([...wanted], SHADER_DOWNLOADS, async (index) => {
        const { path, sha256 } = entry(this.#description.shaders, index);
        const source = new TextDecoder().decode(await this.#files.verified(path, sha256, { signal }));
        compiling.push(settle([commands.compile(index, source)]));
      }),
    );
    await Promise.all(compiling);
  }

  /** @param {number[]} indices @param {Transfer} options */
  async #loadWeights(indices, options) {
    const { functions, buffers: entries } = this.#description;
    const { buffers } = this.#executor;
    const missing = [...new Set(indices.flatMap((index) => functions[index].buffers))].filter(
      (index) => entries[index].kind === "weight" && !buffers.has(index),
    );
    if (missing.length && !this.#manifest) {
      this.#manifest = readManifest(await this.#files.json(MANIFEST, options.signal), this.#description);
      if (this.#manifest.metadata.standIn)
        console.warn(`${this.#files.base} has stand-in weights, not the model's own`);
      await this.#files.keepOnly(this.#manifest.records.map((shard) => shard.sha256));
    }
    const [targets, verdict] = watched(
      this.device,
      "weights",
      () => new Map(missing.map((index) => [entries[index].name, buffers.create(index, entries[index].bytes ?? 0)])),
    );
    if (targets.size < missing.length) throw damaged("model.json", "two weights have the same name");
    await verdict;
    return streamWeights(this.#files, this.#manifest?.records ?? [], this.device, targets, options);
  }
}

/** @param {string} kind @param {{ name: string }[]} entries @param {string} name */
function find(kind, entries, name) {
  const index = entries.findIndex((entry) => entry.name === name);
  if (index >= 0) return index;
  const names = entries.map((entry) => `'${entry.name}'`).join(", ") || "none";
  throw new InputError(`${kind} '${name}'`, `the model has no such ${kind}`, `it has ${names}`);
}
