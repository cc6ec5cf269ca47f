// @ts-self-types="./index.d.ts"
export { BundleError, DeviceError, InputError, WebGpuCompileError } from "./errors.js";
export { clearCache } from "./files.js";
export { load } from "./opening.js";
