// What both pages need to show things. Strings only ever become text nodes, so names from a model stay text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {object} properties @param {(Node | string)[]} children
 */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {number} done @param {number} total */
export function showProgress(done, total) {
  /** @type {HTMLProgressElement} */ (byId("progress")).value = total ? done / total : 1;
}

/** @param {string} text @param {"busy" | "ready" | "failed"} state */
export function showStatus(text, state) {
  byId("status").textContent = text;
  document.body.dataset.state = state;
}

/** @param {GPUAdapterInfo} info */
export function showAdapter(info) {
  const name = info.description || `${info.vendor} ${info.architecture}`.trim() || "unnamed adapter";
  byId("adapter").textContent = isSoftware(info) ? `${name} (software)` : name;
}

/** @param {GPUAdapterInfo} info */
export function isSoftware(info) {
  return (
    Boolean(info.isFallbackAdapter) ||
    /swiftshader|llvmpipe|lavapipe|warp|software|basic render/i.test(info.architecture + info.description)
  );
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 3);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {number} ms */
export function formatTime(ms) {
  return ms < 999.5 ? `${ms.toPrecision(3)} ms` : `${(ms / 1000).toFixed(2)} s`;
}
