// @ts-self-types="./transformers.d.ts"
// transformers.js on bundles. The library takes its runtime from a global when it is first imported, so this module
// must come before it. Its files then come from the bundles, and its sessions are their functions.
import { BundleError, InputError } from "./errors.js";
import { Files } from "./files.js";
import { load } from "./index.js";
import { Loading, operatorSession } from "./transformers-sessions.js";
/** @import { Repository } from "./transformers-sessions.js" */

/** @typedef {{ base: URL, repository: Repository }} Bundle */

// The library is sent to this folder for the graphs, so that it finds none that it has cached. Each holds its own name.
const GRAPHS = "webgpu-compile";
const MODEL_FILE = /\.(json|txt|jinja|onnx(_data\w*)?)$/;
const HERE = import.meta.url; // bundlers take `new URL(..., import.meta.url)` for an asset

class Backend {
  /** @type {Map<string, URL>} The folders that have been given a model's name. */
  bundles = new Map();
  /** @type {URL[]} The folders of the bundles whose copy of this module has been imported. */
  homes = [];
  /** @type {Map<string, Promise<Bundle>>} By folder. One that fails is tried again. */
  #opened = new Map();
  /** @type {WeakSet<object>} */
  #adapted = new WeakSet();

  // The library copies it to `env.backends.onnx`, where pages set options.
  // It would download what `wasmPaths` names, and for a `proxy` copy the caches, so these two keep no value.
  env = {
    bundles: this.bundles,
    wasm: Object.defineProperties(
      {},
      { wasmPaths: { get: () => ({}), set() {} }, proxy: { get: () => false, set() {} } },
    ),
    webgl: {},
    webgpu: { profiling: {} },
  };
  Tensor = { [Symbol.hasInstance]: (/** @type {any} */ value) => !!value?.dataLocation };
  InferenceSession = {
    /** @param {Uint8Array} bytes @param {{ loading?: Loading }} options */
    create: async (bytes, { loading }) => loading?.session(new TextDecoder().decode(bytes)) ?? operatorSession(bytes),
  };

  /** @param {any} library @param {Record<string, string | URL>} addresses */
  use({ env, PreTrainedModel }, addresses) {
    if (!env?.fetch || !PreTrainedModel)
      throw new InputError(
        "transformers.js",
        "this is not the whole module of version 4",
        "pass `import * as library`",
      );
    if (env.useFS)
      throw new InputError("transformers.js", "this is its build for Node", "use it in a page or a worker");
    if (env.backends.onnx?.bundles !== this.bundles)
      throw new InputError("transformers.js", "it already has onnxruntime", "import the bundle's module before it");
    for (const [name, address] of Object.entries(addresses)) this.bundles.set(name, new Files(address).base);
    if (this.#adapted.has(env)) return;
    this.#adapted.add(env);

    const { fetch: fetchElsewhere } = env;
    env.fetch = async (/** @type {any} */ url, /** @type {any} */ init) =>
      (await this.#answer(env, `${url}`)) ?? fetchElsewhere(url, init);
    const { from_pretrained: fromPretrained } = PreTrainedModel;
    const bundleOf = this.bundleOf.bind(this);
    PreTrainedModel.from_pretrained = async function (/** @type {string} */ name, options = {}) {
      return pretrained(await bundleOf(name), name, options, (own) => fromPretrained.call(this, name, own));
    };
  }

  /** @param {string} name @param {URL[]} first Those to prefer, if several have that name. */
  async bundleOf(name, first = []) {
    const named = this.bundles.get(name);
    if (named) return this.#open(named);
    const found = await Promise.allSettled([...new Set([...first, ...this.homes])].map((home) => this.#open(home)));
    const known = found.flatMap((each) => (each.status === "fulfilled" ? [each.value] : []));
    // A local folder has no owner in its name.
    const spellings = [name, name.split("/").at(-1)].map((each) => each?.toLowerCase());
    const bundle = known.find(({ repository }) => spellings.includes(repository.name.toLowerCase()));
    if (bundle) return bundle;
    const failure = found.find((each) => each.status === "rejected");
    const names = [...known.map(({ repository }) => repository.name), ...this.bundles.keys()].join(", ") || "none";
    const remedy = `there are bundles for: ${names}; give the address of this one's in place of its name, or to useBundles()`;
    throw new InputError(`model '${name}'`, `it has no bundle${failure ? ` (${failure.reason.reason})` : ""}`, remedy);
  }

  /** @param {URL} folder */
  #open(folder) {
    const opening = this.#opened.get(folder.href) ?? openBundle(folder);
    this.#opened.set(folder.href, opening);
    opening.catch(() => this.#opened.delete(folder.href));
    return opening;
  }

  /** A model's file, from its bundle. @param {any} env @param {string} url */
  async #answer(env, url) {
    const [name, file] = modelFile(env, url) ?? [];
    if (!name) return;
    const bundle = await this.bundleOf(name).catch((error) => {
      if (this.bundles.has(name)) throw error; // one with no bundle may still lend its tokenizer, from the hub
    });
    if (!bundle || !file) return;
    const { base, repository } = bundle;
    let response = new Response(null, { status: 404 });
    if (repository.files.includes(file)) response = await fetch(new URL(file, base), { cache: "no-cache" });
    else if (file.startsWith(`${GRAPHS}/`)) response = new Response(file.slice(GRAPHS.length + 1));
    // The library would keep a real Response for ever, under the hub's address.
    const { status, headers, body } = response;
    return { status, headers, body, arrayBuffer: () => response.arrayBuffer() };
  }
}

// Each bundle brings a copy of this module, and the first one serves them all.
const RUNTIME = Symbol.for("onnxruntime");
/** @type {Backend} */
const backend = Reflect.get(globalThis, RUNTIME)?.homes ? Reflect.get(globalThis, RUNTIME) : new Backend();
Reflect.set(globalThis, RUNTIME, backend);
const home = new URL("..", HERE);
backend.homes.push(home);

/** @param {unknown} library @param {Record<string, string | URL>} [addresses] */
export function useBundles(library, addresses = {}) {
  backend.use(library, addresses);
}

/** @param {any} task @param {string | URL} [model] @param {any} [options] */
export async function pipeline(task, model, options) {
  const library = await import("@huggingface/transformers");
  backend.use(library, {});
  const address = model && (await addressOf(`${model}`));
  const name = address ? `bundles/${backend.bundles.size}` : /** @type {string | undefined} */ (model);
  if (address) backend.use(library, { [`${name}`]: address });
  if (name) await backend.bundleOf(name); // or the library would first ask the hub
  return library.pipeline(task, name, options);
}

/** Nothing, if the name will do. Variants of one model share their name, and each one's module means its own. @param {string} model */
async function addressOf(model) {
  if (/^(\.{0,2}\/|\w+:)|\/$/.test(model)) return model;
  const [own, usual] = [await backend.bundleOf(model, [home]), await backend.bundleOf(model)];
  return own === usual ? undefined : own.base;
}

/** @param {string | URL} address @returns {Promise<Bundle>} */
async function openBundle(address) {
  const files = new Files(address);
  const { repository } = /** @type {{ repository?: Repository }} */ (await files.json("model.json"));
  if (repository) return { base: files.base, repository };
  const remedy = "import the whole repository or folder, and not one file of it";
  throw new BundleError(`${files.base}`, "the bundle has no tokenizer or configuration", remedy);
}

/** The model and the file that the library asks for at `url`, if it is one. @param {any} env @param {string} url */
function modelFile({ remoteHost, remotePathTemplate, localModelPath }, url) {
  /** @param {string} text */
  const escaped = (text) => text.replace(/[.*+?^$()|[\]\\]/g, "\\$&").replace(/\/?$/, "/");
  const remote = escaped(remoteHost) + escaped(remotePathTemplate.replace(/^\//, ""));
  if (!MODEL_FILE.test(url)) return;
  const model = "([^/]+(?:/[^/]+)??)";
  const file = `((?:(?:onnx|${GRAPHS})/)?[^/]+)$`;
  for (const folder of [remote.replace("{revision}", "[^/]+"), `${escaped(localModelPath)}{model}/`]) {
    const found = new RegExp(`^${folder.replace("{model}", model)}${file}`).exec(url);
    if (found) return found.slice(1);
  }
}

/** The library's model, on a bundle. @param {Bundle} bundle @param {string} name @param {any} options @param {(options: object) => Promise<any>} create */
async function pretrained({ base, repository }, name, options, create) {
  /** @param {string} status @param {object} [more] */
  const report = (status, more) => options.progress_callback?.({ status, name, file: "weights", ...more });
  let earlier = 0; // each function counts its own bytes
  /** @param {import("./types.js").Progress} progress */
  const onProgress = ({ loaded, total, fraction }) => {
    const sums = { loaded: earlier + loaded, total: earlier + total };
    if (total) report("progress", { ...sums, progress: (100 * sums.loaded) / sums.total });
    if (fraction === 1) earlier = sums.total;
  };
  report("initiate");
  const model = await load(base, { functions: [] });
  const loading = new Loading(model, repository, { onProgress, namesVariant: !!options.dtype });
  try {
    // With a runtime from a global, the library knows no device but this one.
    const own = { device: "auto", subfolder: GRAPHS, use_external_data_format: false, session_options: { loading } };
    const result = await create({ ...options, ...own });
    if (loading.error) throw loading.error;
    report("done");
    return result.can_generate ? oneAtATime(result) : result;
  } catch (error) {
    model.dispose();
    throw loading.error ?? error;
  }
}

/** The state holds one sequence, so answers that took turns at it would be computed again at each token. @param {any} model */
function oneAtATime(model) {
  const generate = model.generate.bind(model);
  let last = Promise.resolve();
  model.generate = (/** @type {unknown} */ options) => {
    const answer = last.then(() => generate(options));
    last = answer.catch(() => {});
    return answer;
  };
  return model;
}
