// @ts-self-types="./index.d.ts"
import { readDescription } from "./bundle.js";
import { openDevice, release } from "./device.js";
import { Files } from "./files.js";
import { Host } from "./host.js";
import { prefetchFunctions } from "./loading.js";
import { Model } from "./model.js";

export { BundleError, DeviceError, InputError, WebGpuCompileError } from "./errors.js";
export { clearCache } from "./files.js";

/** @type {typeof import("./index.js").load} */
export async function load(folder, options = {}) {
  const { signal } = options;
  const files = new Files(folder, options.cache);
  const description = readDescription(await files.json("model.json", signal));
  const names = [options.functions ?? description.functions.map(({ name }) => name)].flat();
  files.prefetch(description.wasm, signal);
  const { opening, traits } = await openDevice(description, options);
  const starting = files.verified(description.wasm, signal).then(async (wasm) => {
    const host = await Host.create(wasm, description, traits);
    prefetchFunctions(files, description, host, names, signal);
    return host;
  });
  starting.catch(() => {}); // a failure of the device comes first
  const device = await opening;
  let model;
  try {
    model = new Model(files, description, device, await starting);
    await Model.loadForFirstRun(model, names, options);
    return /** @type {import("./index.js").Model} */ (/** @type {unknown} */ (model));
  } catch (error) {
    model?.dispose();
    throw error;
  } finally {
    release(device);
  }
}
