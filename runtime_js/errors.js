/** A failure that the user can act on. Its message gives the place, the cause and the remedy. */
export class WebGpuCompileError extends Error {
  /** @param {string} where @param {string} reason @param {string} [remedy] */
  constructor(where, reason, remedy = "") {
    super(`${where}: ${reason}${remedy && `\n${remedy}`}`);
    this.where = where;
    this.reason = reason;
    this.remedy = remedy;
  }
}

export class InputError extends WebGpuCompileError {
  name = "InputError";
}

export class BundleError extends WebGpuCompileError {
  name = "BundleError";
}

export class DeviceError extends WebGpuCompileError {
  name = "DeviceError";
}

/** @param {string} file @param {string} reason */
export function damaged(file, reason) {
  return new BundleError(file, reason, "run build and export-params again, and deploy the whole folder");
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
