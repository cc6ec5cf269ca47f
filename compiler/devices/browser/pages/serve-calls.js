// What the page of `serve` asks of its server. tools/serve.py lists the answers.
import { WebGpuCompileError } from "../../../../runtime_js/errors.js";
import { pack, unpack } from "./wire.js";

/** @param {string} name @param {unknown} [request] */
export const ask = (name, request = null) => post(name, JSON.stringify(request));

/** For a request that holds bytes. @param {string} name @param {unknown} request */
export const askPacked = (name, request) => post(name, pack(request));

/** @param {string} name @param {BodyInit} body @returns {Promise<any>} */
async function post(name, body) {
  const response = await fetch(`calls/${name}`, { method: "POST", body }).catch(() => undefined);
  if (response?.ok) return unpack(await response.arrayBuffer());
  if (response?.status === 400) {
    const { where, cause, remedy } = await response.json();
    throw new WebGpuCompileError(where ?? "", cause, remedy?.replace(" with --at", "") ?? ""); // the page has fields
  }
  const remedy = "see its terminal; if serve has ended, run it again and open the address that it prints";
  throw new WebGpuCompileError("", "The server does not answer", remedy);
}
