// Brings functions onto the GPU: their weights download while their shaders compile.
import { MANIFEST, entry, readManifest } from "./bundle.js";
import { compiledBy, dispatchedBy } from "./commands.js";
import { watched } from "./device.js";
import { damaged } from "./errors.js";
import { inLanes, streamWeights } from "./weights.js";
/** @import { Transfer } from "./index.js" */
/** @import { Description, Manifest } from "./formats.js" */

const SHADER_DOWNLOADS = 16;
const PREFETCHED_SHADERS = 256;

/**
 * Fetch the small files of the named functions, while the device opens.
 * @param {import("./files.js").Files} files @param {Description} description @param {import("./host.js").Host} host
 * @param {string[]} names @param {AbortSignal} [signal]
 */
export function prefetchFunctions(files, { functions, buffers, shaders }, host, names, signal) {
  functions.forEach((each, index) => {
    if (!names.includes(each.name)) return;
    if (each.buffers.some((buffer) => buffers[buffer].kind === "weight")) files.prefetch({ path: MANIFEST }, signal);
    const wanted = [...new Set(compiledBy(host.prepare(index).commands))].slice(0, PREFETCHED_SHADERS);
    for (const shader of wanted) files.prefetch(entry(shaders, shader), signal);
  });
}

export class Loader {
  /** @type {Manifest | undefined} */
  #manifest;
  #files;
  #description;
  #device;
  #host;
  #shaders;
  #buffers;

  /**
   * @param {import("./files.js").Files} files @param {Description} description @param {GPUDevice} device @param {import("./host.js").Host} host
   * @param {import("./shaders.js").Shaders} shaders @param {import("./buffers.js").Buffers} buffers
   */
  constructor(files, description, device, host, shaders, buffers) {
    this.#files = files;
    this.#description = description;
    this.#device = device;
    this.#host = host;
    this.#shaders = shaders;
    this.#buffers = buffers;
  }

  /**
   * With `forFirstRun`, shaders that only other sizes need are compiled as long as weights are still coming.
   * @param {number[]} functions @param {boolean} forFirstRun @param {Transfer["onProgress"]} onProgress @param {AbortSignal[]} signals
   */
  async load(functions, forFirstRun, onProgress, signals) {
    const failure = new AbortController();
    const signal = AbortSignal.any([failure.signal, ...signals]);
    /** @param {Promise<unknown>[]} tasks */
    const settle = (tasks) => Promise.all(tasks.map((task) => task.catch((error) => failure.abort(error))));

    const shaders = this.#shaders;
    /** @param {(number[] | undefined)[]} lists */
    const lacking = (lists) => new Set(lists.flatMap((list) => list ?? []).filter((each) => !shaders.pipelines[each]));
    const every = functions.map((index) => compiledBy(this.#host.prepare(index).commands));
    const needed = lacking(functions.map((index, i) => (forFirstRun && this.#firstRunShaders(index)) || every[i]));
    const spare = [...lacking(every)].filter((shader) => !needed.has(shader));

    const progress = { loaded: 0, total: 0, compiled: 0, shaders: needed.size };
    /** @param {Partial<typeof progress>} change */
    const report = (change) => {
      const { loaded, total, compiled, shaders } = Object.assign(progress, change);
      const fraction = shaders ? (loaded / total + compiled / shaders) / 2 : loaded / total;
      if (total && !signal.aborted) onProgress?.({ ...progress, fraction });
    };
    let isDownloading = true;
    const weights = settle([this.#loadWeights(functions, report, signal).then(settle)]);
    weights.then(() => (isDownloading = false));

    /** @param {number[]} wanted */
    const fetchAll = (wanted) => settle(inLanes(wanted, SHADER_DOWNLOADS, (shader) => shaders.fetch(shader, signal)));
    await fetchAll([...needed]);
    // The browser parses one at a time and then compiles on many cores, so the longest go first.
    const compiling = (signal.aborted ? [] : [...needed])
      .sort((a, b) => shaders.length(b) - shaders.length(a))
      .map((shader) => shaders.compile(shader).then(() => report({ compiled: progress.compiled + 1 })));
    await Promise.all([settle(compiling), fetchAll(spare)]);
    inLanes(spare, 1, async (shader) => {
      // The run that needs it reports its failure.
      if (isDownloading && !signal.aborted) await shaders.compile(shader).catch(() => {});
    });
    await weights;
    signal.throwIfAborted();
  }

  /** What loading a function and running it at its typical sizes dispatch, if that can be told. @param {number} index */
  #firstRunShaders(index) {
    const { inputs, dimensions, states } = this.#description.functions[index];
    if (states.length) return; // its sizes change with every step, and none should stall
    const typical = new Map(dimensions.map(({ name, typical }) => [name, typical]));
    const guesses = inputs.map(({ name, dtype, shape, values }) => ({
      where: name,
      dtype,
      shape: shape.map((axis) => typical.get(`${axis}`) ?? Number(axis)),
      data: Array(values).fill(1),
    }));
    try {
      const run = this.#host.start(index, guesses, []);
      if (run.complete) return [this.#host.prepare(index), run].flatMap(({ commands }) => dispatchedBy(commands));
    } catch {
      // The model does not take the guess.
    }
  }

  /** @param {number[]} functions @param {(progress: { loaded: number, total: number }) => void} onProgress @param {AbortSignal} signal */
  async #loadWeights(functions, onProgress, signal) {
    const entries = this.#description.buffers;
    const buffers = this.#buffers;
    const missing = [...new Set(functions.flatMap((index) => this.#description.functions[index].buffers))].filter(
      (index) => entries[index].kind === "weight" && !buffers.has(index),
    );
    if (missing.length && !this.#manifest) {
      this.#manifest = readManifest(await this.#files.json(MANIFEST, signal), this.#description);
      if (this.#manifest.metadata.standIn)
        console.warn(`${this.#files.base} has stand-in weights, not the model's own`);
      await this.#files.keepOnly(this.#manifest.records.map((shard) => shard.sha256));
    }
    const [targets, verdict] = watched(
      this.#device,
      "weights",
      () => new Map(missing.map((index) => [entries[index].name, buffers.create(index, entries[index].bytes ?? 0)])),
    );
    if (targets.size < missing.length) throw damaged("model.json", "two weights have the same name");
    const shards = this.#manifest?.records ?? [];
    return [verdict, ...streamWeights(this.#files, shards, this.#device, targets, onProgress, signal)];
  }
}
