// A bundle's files, over HTTP or from disk, checked against their hashes.
import { BundleError, damaged, messageOf } from "./errors.js";

const RETRY_DELAYS_MS = [100, 500, 2000];
const CACHE_PREFIX = "webgpu-compile:";
// Cache keys must be http(s) URLs. This one is never fetched.
const CONTENT_KEY = "https://sha256.invalid/";

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */
/** @typedef {{ signal?: AbortSignal, into?: Bytes, onBytes?: (count: number) => void }} ReadOptions */

export class Files {
  /** @param {string | URL} folder */
  constructor(folder, useCache = true) {
    this.base = folderUrl(folder);
    this.useCache = useCache && this.base.protocol !== "file:";
  }

  /** A file that is revalidated on every load. @param {string} path @param {AbortSignal} [signal] */
  async json(path, signal) {
    const text = new TextDecoder().decode(await this.#read(path, "", { signal }));
    try {
      return /** @type {unknown} */ (JSON.parse(text));
    } catch {
      if (!text.trimStart().startsWith("<")) throw damaged(path, "it is not valid JSON");
      throw absent(path, `it is a web page, not JSON, at ${this.base}`);
    }
  }

  /** @param {string} path @param {string} sha256 @param {ReadOptions} options */
  async verified(path, sha256, options) {
    // The second try passes over an HTTP cache that has kept a wrong answer.
    for (const cache of /** @type {const} */ (["default", "reload"])) {
      const bytes = await this.#read(path, sha256, options, cache);
      if ((await digest(bytes)) === sha256) return bytes;
    }
    throw damaged(path, "it does not match its checksum");
  }

  /**
   * As `verified`, through the Cache API, whose failures only cost the caching.
   * @param {string} path @param {string} sha256 @param {ReadOptions} options
   */
  async cached(path, sha256, options) {
    const key = CONTENT_KEY + sha256;
    const cache = await this.#cache();
    try {
      const hit = cache && ((await cache.match(key)) ?? (await caches.match(key)));
      const bytes = hit && (await collect(path, chunksOf(hit), options));
      if (bytes && (await digest(bytes)) === sha256) return bytes;
    } catch {
      // Download it instead.
    }
    const bytes = await this.verified(path, sha256, options);
    await cache?.put(key, new Response(bytes)).catch(() => {});
    return bytes;
  }

  /** Forget the shards of earlier deployments at this address. @param {string[]} hashes */
  async keepOnly(hashes) {
    const cache = await this.#cache();
    try {
      for (const { url } of (await cache?.keys()) ?? []) {
        if (!hashes.includes(url.slice(CONTENT_KEY.length))) await cache?.delete(url);
      }
    } catch {
      // They stay until the browser evicts them.
    }
  }

  async #cache() {
    try {
      return this.useCache ? await caches.open(CACHE_PREFIX + this.base.href) : undefined;
    } catch {
      return undefined;
    }
  }

  /** @param {string} path @param {string} sha256 @param {ReadOptions} options @param {RequestCache} cache */
  async #read(path, sha256, options, cache = "no-cache") {
    const { signal } = options;
    const url = new URL(path, this.base);
    const local = url.protocol === "file:";
    if (sha256 && !local) url.searchParams.set("sha256", sha256);
    for (let attempt = 0; ; attempt++) {
      signal?.throwIfAborted();
      try {
        if (local) {
          const stream = process.getBuiltinModule("fs").createReadStream(url, { highWaterMark: 1 << 20 });
          return await collect(path, stream, options);
        }
        const response = await fetch(url, { signal, cache });
        if (response.ok) return await collect(path, chunksOf(response), options);
        await response.body?.cancel();
        const reason = `HTTP status ${response.status} from ${url}`;
        const mayPass = response.status >= 500 || [408, 429].includes(response.status);
        if ([401, 403].includes(response.status)) throw absent(path, reason, ", and that visitors may read it");
        throw mayPass ? new Error(reason) : absent(path, reason);
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof BundleError) throw error;
        if (local) throw damaged(path, messageOf(error));
        if (attempt === RETRY_DELAYS_MS.length) {
          const remedy = "check the connection, the Content Security Policy's connect-src, and CORS for another origin";
          throw new BundleError(path, `the download failed ${attempt + 1} times: ${messageOf(error)}`, remedy);
        }
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAYS_MS[attempt]));
    }
  }
}

/** @type {typeof import("./index.js").clearCache} */
export async function clearCache(folder) {
  if (!globalThis.caches) return;
  for (const name of folder ? [CACHE_PREFIX + folderUrl(folder).href] : await caches.keys()) {
    if (name.startsWith(CACHE_PREFIX)) await caches.delete(name);
  }
}

/** What the host does not give, building again will not mend. @param {string} path @param {string} reason */
function absent(path, reason, more = "") {
  const remedy =
    path === "model.json"
      ? "check that load() has the address of the bundle's folder, with the site's base path"
      : "check that the whole folder is deployed, after export-params, and that the host serves this suffix";
  return new BundleError(path, reason, remedy + more);
}

/** @param {string | URL} folder */
function folderUrl(folder) {
  const page = globalThis.document?.baseURI ?? globalThis.location?.href;
  const isPath = !page && !/^(https?|file):/i.test(`${folder}`);
  const url = new URL(isPath ? process.getBuiltinModule("url").pathToFileURL(`${folder}`).href : folder, page);
  if (!url.pathname.endsWith("/")) url.pathname += "/";
  return new URL(".", url);
}

/** Safari cannot iterate over a stream. @param {Response} response */
async function* chunksOf(response) {
  const reader = response.body?.getReader();
  try {
    for (let chunk; (chunk = (await reader?.read())?.value);) yield chunk;
  } finally {
    reader?.cancel().catch(() => {});
  }
}

/**
 * Gather a file. With `into`, it must fill just that.
 * @param {string} path @param {AsyncIterable<Bytes>} chunks @param {ReadOptions} options
 */
async function collect(path, chunks, { into, onBytes, signal }) {
  const parts = [];
  let size = 0;
  for await (const chunk of chunks) {
    signal?.throwIfAborted();
    if (into && size + chunk.length > into.length) throw damaged(path, `it is longer than its ${into.length} bytes`);
    if (into) into.set(chunk, size);
    else parts.push(chunk);
    size += chunk.length;
    onBytes?.(size);
  }
  if (into && size < into.length) throw damaged(path, `it is cut off, at ${size} of ${into.length} bytes`);
  return into ?? new Uint8Array(await new Blob(parts).arrayBuffer());
}

/** @param {Bytes} bytes */
async function digest(bytes) {
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
