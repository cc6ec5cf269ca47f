// `load`: from a bundle's folder to a model on a device. The device opens while the first files download.
import { readDescription } from "./bundle.js";
import { openDevice, release } from "./device.js";
import { Files } from "./files.js";
import { Host } from "./host.js";
import { prefetchFunctions } from "./loading.js";
import { Memory } from "./memory.js";
import { Model } from "./model.js";

/** @type {typeof import("./index.js").load} */
export async function load(folder, options = {}) {
  const failure = new AbortController(); // ends the prefetches
  const signal = AbortSignal.any([failure.signal, options.signal ?? failure.signal]);
  const memory = new Memory(options.memoryBudget);
  const files = new Files(folder, options.cache);
  const calibrations = files.calibrations();
  const description = readDescription(await files.json("model.json", signal));
  const names = [options.functions ?? description.functions.map(({ name }) => name)].flat();
  let device, model;
  try {
    files.prefetch(description.wasm, signal);
    const { opening, traits, adapter } = await openDevice(description, options);
    files.calibrationKey = `${[description.wasm, ...description.shaders].map(({ sha256 }) => sha256)} ${adapter}`;
    const starting = files.verified(description.wasm, signal).then(async (wasm) => {
      const host = await Host.create(wasm, description, traits);
      const winners = (await calibrations)?.[files.calibrationKey]?.offers;
      if (winners) host.configure({ offers: description.kernels.map((_, kernel) => winners[kernel] | 0) });
      if (!memory.isLimited) prefetchFunctions(files, description, host, names, signal);
      return host;
    });
    starting.catch(() => {}); // a failure of the device comes first
    device = await opening;
    const host = await starting;
    if (description.unbounded) host.allow(device);
    model = new Model(files, description, device, host, memory);
    await model.loadFunction(names, { ...options, allShaders: false });
    return /** @type {import("./index.js").Model} */ (/** @type {unknown} */ (model));
  } catch (error) {
    failure.abort(error);
    model?.dispose();
    throw error;
  } finally {
    if (device) release(device);
  }
}
