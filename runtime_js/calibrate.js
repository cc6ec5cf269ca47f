// @ts-self-types="./calibrate.d.ts"
// Finds the fastest of a bundle's variants on this GPU. This file keeps the time and the record.
import { Search } from "./calibration-search.js";
import { Trials } from "./calibration-trials.js";
import { InputError, untilAborted } from "./errors.js";
import { CALIBRATIONS } from "./files.js";
import { lend } from "./model.js";
import { checkInputs, keepInputs } from "./tensors.js";
/** @import { Files } from "./files.js" */
/** @import { Call, FunctionEntry } from "./formats.js" */

/**
 * What is stored for one bundle on one adapter. Each number of a kernel in `wrong` and `tried` has a bit an offer.
 * @typedef {{ offers: number[], wrong: number[], tried: Record<string, number[]> }} Findings
 */

const REMEMBERED_SHAPES = 8;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** @type {WeakMap<object, Findings>} So that a model goes on where nothing can be stored. */
const latest = new WeakMap();

/** @type {typeof import("./calibrate.js").calibrate} */
export async function calibrate(model, inputs, { seconds = 5, function: wanted, signal } = {}) {
  if (!(typeof seconds === "number" && seconds >= 0)) throw new InputError("seconds", `${seconds} is not a duration`);
  signal?.throwIfAborted();
  const deadline = performance.now() + 1e3 * seconds;
  const names = Object.keys(model.functions);
  const name = wanted ?? (names.length === 1 ? names[0] : "main");
  if (!names.includes(name)) await model.loadFunction(name); // for its error
  const call = callOf(/** @type {FunctionEntry} */ (model.functions[name]), inputs);

  const timeUp = new AbortController();
  const timer = setTimeout(() => timeUp.abort(), Math.min(1e3 * seconds, LONGEST_TIMER_MS));
  const stop = AbortSignal.any([timeUp.signal, signal ?? timeUp.signal]);
  const result = { speedup: 1, changed: 0, tried: 0, rejected: 0, complete: false, stored: false };
  let save = async () => {};

  /** @type {import("./formats.js").Borrower} */
  const work = async (parts, executor, loaded, reconfigure) => {
    const { files, host, description } = parts;
    const index = description.functions.findIndex((each) => each.name === name);
    const state = loaded.get(index);
    if (!state) throw new InputError(`function '${name}'`, "it was released before it could be calibrated");
    if (state.lost) throw state.lost;
    const offers = (description.kernels ?? []).map((_, kernel) => host.configuration.offers[kernel] ?? 0);
    const findings = revived(latest.get(model) ?? (await files.calibrations())?.[files.calibrationKey], offers);
    stop.throwIfAborted();
    latest.set(model, findings);
    const tried = triedAt(
      findings,
      JSON.stringify([name, call.inputs.map(({ shape }) => shape), host.configuration.traits]),
    );
    save = async () => void (result.stored = await store(files, findings));

    const ending = AbortSignal.any([stop, parts.disposal]);
    const trials = new Trials(parts, executor, index, call, state, ending, () => {
      if (performance.now() > deadline) timeUp.abort(); // where nothing yields to the timer
      ending.throwIfAborted();
    });
    try {
      await new Search(trials, findings, tried, result, deadline).run(save);
    } finally {
      trials.end();
      // Out of time, this leaves the work to the next run.
      if (trials.hasBegun) await reconfigure({ offers: findings.offers }, { signal: stop, plan: parts.memory.plan });
    }
  };
  const working = (async () => {
    for (const input of call.inputs) if (input.gpu) Object.assign(input, await input.gpu.read(), { gpu: undefined });
    await model.loadFunction(name, /** @type {{}} */ ({ signal, call, allShaders: false }));
    stop.throwIfAborted();
    await lend(model, work);
  })();
  try {
    // Neither the GPU nor a compiler can be interrupted, so the work may end after we have returned.
    await untilAborted(working, stop);
  } catch (error) {
    if (error !== timeUp.signal.reason) throw error;
  } finally {
    clearTimeout(timer);
    await save();
  }
  return { ...result };
}

/** Every run gets the same inputs and seed, and gives all outputs. @param {FunctionEntry} signature @param {Record<string, unknown>} inputs */
function callOf(signature, inputs) {
  /** @type {Call} */
  const call = {
    inputs: checkInputs(signature, inputs),
    outputs: signature.outputs.map((output) => ({ ...output, keep: false })),
  };
  keepInputs(call);
  return call;
}

/** What has been tried counts only beside the winners that it led to. @param {any} stored @param {number[]} offers @returns {Findings} */
function revived(stored, offers) {
  /** @param {any} list */
  const numbers = (list) => offers.map((_, kernel) => (Number.isInteger(list?.[kernel]) ? list[kernel] : 0));
  const isOurs = numbers(stored?.offers).every((offer, kernel) => offer === offers[kernel]);
  const tried = Object.entries((isOurs && stored?.tried) || {}).slice(-REMEMBERED_SHAPES);
  return {
    offers,
    wrong: numbers(stored?.wrong),
    tried: Object.fromEntries(tried.map(([shapes, list]) => [shapes, numbers(list)])),
  };
}

/** @param {Findings} findings @param {string} shapes */
function triedAt(findings, shapes) {
  return (findings.tried[shapes] ??= findings.offers.map(() => 0));
}

/** Beside those of this bundle's other adapters. @param {Files} files @param {Findings} findings */
async function store(files, findings) {
  if (!files.mayStore) return false;
  try {
    const [bundle] = files.calibrationKey.split(" ");
    const kept = Object.entries((await files.calibrations()) || {}).filter(([key]) => key.startsWith(`${bundle} `));
    const text = JSON.stringify({ ...Object.fromEntries(kept), [files.calibrationKey]: findings });
    await (await caches.open(files.cacheName)).put(CALIBRATIONS, new Response(text));
    return true;
  } catch {
    return false;
  }
}
