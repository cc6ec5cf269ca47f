// Brings functions onto the GPU: their weights download while their shaders compile.
import { MANIFEST, entry, readManifest } from "./bundle.js";
import { COMPILE, DISPATCH, shadersOf } from "./commands.js";
import { withErrorScopes } from "./device.js";
import { damaged, untilAborted } from "./errors.js";
import { fewAtATime, streamWeights } from "./weights.js";
/** @import { CommandList, Description, LoadRequest, Parts, State, Transfers } from "./formats.js" */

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
    const wanted = [...new Set(shadersOf(COMPILE, host.prepare(index).commands))].slice(0, PREFETCHED_SHADERS);
    for (const shader of wanted) files.prefetch(entry(shaders, shader), signal);
  });
}

/**
 * Without `allShaders`, those that only other sizes need are compiled as long as weights are still coming.
 * @param {Parts} parts @param {number[]} functions @param {LoadRequest} request
 */
export async function loadFunctions(parts, functions, { allShaders, onProgress, signal: callers }) {
  const { host, shaders, disposal } = parts;
  const failure = new AbortController();
  const signal = AbortSignal.any([failure.signal, disposal, callers ?? disposal]);
  /** @param {Promise<unknown>[]} tasks */
  const settle = (tasks) => Promise.all(tasks.map((task) => task.catch((error) => failure.abort(error))));

  /** @param {(number[] | undefined)[]} lists */
  const lacking = (lists) => new Set(lists.flatMap((list) => list ?? []).filter((each) => !shaders.pipelines[each]));
  const every = functions.map((index) => shadersOf(COMPILE, host.prepare(index).commands));
  const needed = lacking(functions.map((index, i) => (!allShaders && firstRunShaders(parts, index)) || every[i]));
  const spare = [...lacking(every)].filter((shader) => !needed.has(shader));

  const progress = { loaded: 0, total: 0, compiled: 0, shaders: needed.size };
  let isTotalKnown = false;
  /** @param {Partial<typeof progress>} change */
  const report = (change) => {
    isTotalKnown ||= "total" in change;
    const { loaded, total, compiled, shaders } = Object.assign(progress, change);
    const shares = [loaded / total, compiled / shaders].filter((share) => share >= 0); // 0 of 0 has no say
    const fraction = shares.length ? shares.reduce((a, b) => a + b) / shares.length : 1;
    if (isTotalKnown && !signal.aborted) onProgress?.({ ...progress, fraction });
  };
  let isDownloading = true;
  const weights = settle([loadWeights(parts, functions, report, signal).then(settle)]);
  weights.then(() => (isDownloading = false));

  /** A prefetch or a compilation does not heed the signal. @param {Promise<unknown>[]} tasks */
  const wait = (tasks) => untilAborted(settle(tasks), signal).catch(() => {});
  /** @param {number[]} wanted */
  const fetchAll = (wanted) => fewAtATime(wanted, SHADER_DOWNLOADS, (shader) => shaders.fetch(shader, signal));
  await wait(fetchAll([...needed]));
  // The browser parses one at a time and then compiles on many cores, so the longest go first.
  const compiling = (signal.aborted ? [] : [...needed])
    .sort((a, b) => shaders.sources[b].length - shaders.sources[a].length)
    .map((shader) =>
      shaders
        .compile(shader)
        .catch((error) => {
          if (host.refused[shader]) throw error; // it is wanted again, so nothing can take its place
        })
        .then(() => report({ compiled: progress.compiled + 1 })),
    );
  await wait([...compiling, ...fetchAll(spare)]);
  fewAtATime(spare, 1, async (shader) => {
    // The run that needs it reports its failure.
    if (isDownloading && !signal.aborted) await shaders.compile(shader).catch(() => {});
  });
  await weights; // nothing may write to a buffer once the load has ended
  signal.throwIfAborted();
}

/** What loading a function and running it at its typical sizes dispatch, if that can be told. @param {Parts} parts @param {number} index */
function firstRunShaders(parts, index) {
  if (parts.description.functions[index].states.length) return; // its sizes change with every step, and none should stall
  const [run] = firstRun(parts, index);
  if (run?.complete) return [parts.host.prepare(index), run].flatMap(({ commands }) => shadersOf(DISPATCH, commands));
}

/**
 * The first list of a call, or of one at the typical sizes, unless the model refuses it.
 * @param {Parts} parts @param {number} index @param {Transfers} [call] @param {State} [state] @returns {[CommandList?, Transfers?]}
 */
export function firstRun({ description, host }, index, call, state) {
  const { inputs, dimensions, states } = description.functions[index];
  const typical = new Map(dimensions.map(({ name, typical }) => [name, typical]));
  call ??= {
    inputs: inputs.map(({ name, dtype, wide, shape, values }) => ({
      where: name,
      dtype,
      wide,
      shape: shape.map((axis) => typical.get(`${axis}`) ?? Number(axis)),
      data: Array(values).fill(1),
    })),
  };
  try {
    return [host.start(index, call.inputs, state?.lengths ?? states.map(() => 0)), call];
  } catch {
    return [];
  }
}

/** @param {Parts} parts @param {number[]} functions @param {(progress: { loaded: number, total: number }) => void} onProgress @param {AbortSignal} signal */
async function loadWeights(parts, functions, onProgress, signal) {
  const { files, description, device, buffers } = parts;
  const entries = description.buffers;
  const missing = [...new Set(functions.flatMap((index) => description.functions[index].buffers))].filter(
    (index) => entries[index].kind === "weight" && !buffers.slots[index],
  );
  if (missing.length && !parts.manifest) {
    parts.manifest = readManifest(await files.json(MANIFEST, signal), description);
    if (parts.manifest.metadata.standIn) console.warn(`${files.base} has stand-in weights, not the model's own`);
    await files.keepOnly(parts.manifest.records.map((shard) => shard.sha256));
  }
  const { result: targets, errors } = withErrorScopes(
    device,
    "weights",
    () => new Map(missing.map((index) => [entries[index].name, buffers.create(index, entries[index].bytes ?? 0)])),
  );
  if (targets.size < missing.length) throw damaged("model.json", "two weights have the same name");
  const shards = parts.manifest?.records ?? [];
  return [errors, ...streamWeights(files, shards, device, targets, parts.memory.staging, onProgress, signal)];
}
