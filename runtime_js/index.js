// @ts-self-types="./index.d.ts"
import { readDescription } from "./bundle.js";
import { openDevice, release } from "./device.js";
import { Files } from "./files.js";
import { Host } from "./host.js";
import { Model } from "./model.js";

export { BundleError, DeviceError, InputError, WebGpuCompileError } from "./errors.js";
export { clearCache } from "./files.js";

/** @type {typeof import("./index.js").load} */
export async function load(folder, options = {}) {
  const { signal } = options;
  const files = new Files(folder, options.cache);
  const description = readDescription(await files.json("model.json", signal));
  const wasm = files.verified(description.wasm.path, description.wasm.sha256, { signal });
  wasm.catch(() => {}); // a failure of the device comes first
  const { device, traits } = await openDevice(description, options);
  let model;
  try {
    model = new Model(files, description, device, await Host.create(await wasm, description, traits));
    await Model.loadForFirstRun(model, options.functions ?? Object.keys(model.functions), options);
    return /** @type {import("./index.js").Model} */ (/** @type {unknown} */ (model));
  } catch (error) {
    model?.dispose();
    throw error;
  } finally {
    release(device);
  }
}
