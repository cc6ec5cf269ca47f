// The page of decoding.py. Each side gives `decode(length, steps, options)`: a prompt's time, and the rate after it.
import { requestAdapter } from "../runtime_js/device.js";

/** @param {string} address The page's, whose query is the request. @param {string} [runtime] The bundle's folder of that name. */
export async function report(address, runtime = new URL("/model/dist/runtime/", address).href) {
  const request = JSON.parse(decodeURIComponent(new URL(address).search.slice(1)));
  const post = (found) => fetch(address, { method: "POST", body: JSON.stringify(found) });
  try {
    const { vendor, architecture, description } = (await findAdapter()).info;
    await post({ adapter: `${vendor} ${architecture} ${description}`.trim() });
    const open = { ours, "onnxruntime-web": onnxruntime, "llama.cpp": llamaCpp }[request.side];
    const side = await open(request, (path) => new URL(path, address).href, runtime);
    let warmFrom;
    const medians = async (length, options) => {
      const rounds = [];
      // llama.cpp is slow, and varies little.
      const count = request.side === "llama.cpp" ? 1 : request.rounds;
      const decode = () => side.decode(length, request.steps, options);
      rounds.push(await decode());
      // The GPU has idled while shaders were compiled, and takes about a second to reach its clock.
      warmFrom ??= performance.now();
      while (performance.now() - warmFrom < 1000) await decode();
      for (let i = 0; i < count; i++) rounds.push(await decode());
      const median = (key) =>
        rounds
          .map((each) => each[key])
          .slice(1)
          .sort((a, b) => a - b)[count >> 1];
      const each = rounds.map(({ promptMs }) => promptMs.toFixed(1)).join();
      return { promptMs: median("promptMs"), rate: median("rate"), tokens: rounds[0].tokens, each };
    };
    for (const length of request.prompts) {
      const { promptMs, rate, tokens, each } = await medians(length, { temperature: 0 });
      await post({ [`rate_${length}`]: rate, [`prompt_ms_${length}`]: promptMs, [`rounds_ms_${length}`]: each });
      if (tokens) await post({ [`tokens_${length}`]: tokens.slice(0, 4).join() }); // ours and onnxruntime's should agree
    }
    if (request.side === "ours") {
      const { rate } = await medians(request.prompts[0], { temperature: 0.8, topK: 50, topP: 0.9, seed: 1 });
      await post({ rate_sampled: rate, memory: side.memory() });
    }
    await post({ ...side.notes, done: true });
  } catch (error) {
    await post({ error: `${error} ${error?.stack ?? ""}`.slice(0, 600), done: true });
  }
}

/** A busy machine may take seconds to start a browser's GPU process. */
export const findAdapter = () => requestAdapter(navigator.gpu, undefined, Array(100).fill(100));

const promptOf = (length, vocabulary) => Array.from({ length }, (_, i) => (i * 7919 + 13) % vocabulary);

async function timed(stream) {
  const [start, tokens] = [performance.now(), []];
  let first, last;
  for await (const token of stream) {
    tokens.push(token);
    last = performance.now();
    first ??= last;
  }
  return { promptMs: first - start, rate: (1e3 * (tokens.length - 1)) / (last - first), tokens };
}

async function ours({ vocabulary }, at, runtime) {
  const [{ load }, { generate }] = await Promise.all([import(`${runtime}index.js`), import(`${runtime}generate.js`)]);
  const model = await load(at("/model/dist/"));
  return {
    memory: () => model.memory(),
    async decode(length, steps, options) {
      await model.reset(); // or the prompt would be found in the cache
      return timed(generate(model, promptOf(length, vocabulary), { maxTokens: steps + 1, ...options }));
    },
  };
}

/** The caches stay on the GPU, and the logits come back. */
async function onnxruntime({ vocabulary, layers, heads, key_heads: keyHeads, width }, at) {
  const base = at("/peers/onnxruntime-web/dist/");
  const ort = await import(`${base}ort.${"Suspending" in WebAssembly ? "jspi" : "webgpu"}.min.mjs`);
  ort.env.wasm.wasmPaths = base;
  ort.env.webgpu.powerPreference = "high-performance";
  const caches = Array.from({ length: layers }, (_, n) => [`${n}.key`, `${n}.value`]).flat();
  const session = await ort.InferenceSession.create(at("/model/model.onnx"), {
    executionProviders: [{ name: "webgpu", validationMode: "disabled" }],
    externalData: [{ path: "model.onnx.data", data: at("/model/model.onnx.data") }],
    preferredOutputLocation: Object.fromEntries(caches.map((name) => [`present.${name}`, "gpu-buffer"])),
  });
  const { type } = session.inputMetadata.at(-1);
  const integers = (values) => new ort.Tensor("int64", BigInt64Array.from(values, BigInt), [1, values.length]);

  async function* stream(ids, steps) {
    const empty = type === "float16" ? new Uint16Array() : new Float32Array();
    let past = caches.map(() => new ort.Tensor(type, empty, [1, keyHeads, 0, width / heads]));
    for (let step = 0, total = ids.length; step <= steps; step++, total++) {
      const feeds = Object.fromEntries(caches.map((name, i) => [`past_key_values.${name}`, past[i]]));
      const mask = new ort.Tensor("int64", new BigInt64Array(total).fill(1n), [1, total]);
      const outputs = await session.run({ input_ids: integers(ids), attention_mask: mask, ...feeds });
      for (const tensor of past) tensor.dispose();
      past = caches.map((name) => outputs[`present.${name}`]);
      ids = [largest(outputs.logits.data)];
      yield ids[0];
    }
    for (const tensor of past) tensor.dispose();
  }
  return { decode: (length, steps) => timed(stream(promptOf(length, vocabulary), steps)) };
}

function largest(data) {
  const logits = data instanceof Uint16Array ? new Float16Array(data.buffer, data.byteOffset, data.length) : data;
  let [best, peak] = [0, -Infinity];
  for (let i = 0; i < logits.length; i++) {
    if (logits[i] <= peak) continue;
    best = i;
    peak = logits[i];
  }
  return best;
}

async function llamaCpp({ prompts, steps }, at) {
  const base = at("/peers/@wllama/wllama/esm/");
  const { Wllama } = await import(`${base}index.js`);
  const lines = [];
  const keep = (...parts) => lines.push(parts.join(" "));
  const wllama = new Wllama(
    { default: `${base}wasm/wllama.wasm` },
    { logger: { debug: keep, log: keep, warn: keep, error: keep } },
  );
  wllama.setCompat(null); // which would fetch another build from the web
  const file = await (await fetch(at("/model/model.gguf"))).blob();
  await wllama.loadModel([file], { n_ctx: Math.max(...prompts) + steps + 64, n_parallel: 1, log_level: 1 });
  const [, offloaded, layers] = lines.join("\n").match(/offloaded (\d+)\/(\d+) layers/) ?? [];
  if (!layers || offloaded !== layers) {
    const said = lines.filter((line) => /gpu|offload/i.test(line)).join("; ");
    throw new Error(`not every layer is on the GPU: ${said}`);
  }
  return {
    notes: { offloaded: `${offloaded}/${layers}` },
    async decode(length, steps) {
      const options = { max_tokens: steps + 1, temperature: 0, ignore_eos: true, cache_prompt: false };
      const { timings } = await wllama.createCompletion({ prompt: "a".repeat(length), ...options });
      if (timings.prompt_n !== length || timings.predicted_n <= steps) throw new Error(JSON.stringify(timings));
      return { promptMs: timings.prompt_ms, rate: timings.predicted_per_second };
    },
  };
}
