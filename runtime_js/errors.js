/** A failure that the user can act on. Its message has the place, the cause and the remedy, and reads right on one line too. */
export class WebGpuCompileError extends Error {
  /** @param {string} where @param {string} reason @param {string} [remedy] */
  constructor(where, reason, remedy = "") {
    super(`${where && `${where}: `}${reason}${remedy && `;\n${remedy}`}`);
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

/** The index of the entry of that name. @param {string} kind @param {{ name: string }[]} entries @param {string} name */
export function find(kind, entries, name) {
  const index = entries.findIndex((entry) => entry.name === name);
  if (index >= 0) return index;
  const names = entries.map((entry) => `'${entry.name}'`).join(", ") || "none";
  throw new InputError(`${kind} '${name}'`, `the model has no such ${kind}`, `it has ${names}`);
}

/** @param {string} where @param {number} count @param {number} least */
export function checkCount(where, count, least) {
  if (!(Number.isSafeInteger(count) && count >= least))
    throw new InputError(where, `${count} is not a whole number from ${least} up`);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** `work`, unless the signal comes first. @template T @param {Promise<T>} work @param {AbortSignal} [signal] @returns {Promise<T>} */
export function untilAborted(work, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    signal?.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
    if (signal?.aborted) abort();
  });
}
