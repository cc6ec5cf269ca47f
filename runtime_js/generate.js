// @ts-self-types="./generate.d.ts"
// Token ids in, a stream of tokens out. This file checks the call, runs the encoder and knows when to stop.
import { InputError, checkCount } from "./errors.js";
import { checkIds, maskInputs, samplerInputs } from "./generation-settings.js";
import { steps } from "./generation-steps.js";
/** @import { Decoder } from "./formats.js" */
/** @import { GenerateOptions } from "./generate.js" */
/** @import { GpuTensor, Model } from "./index.js" */

/** @param {Model<any>} model @param {any} ids @param {GenerateOptions} [options] @returns {AsyncGenerator<any, void>} */
export async function* generate(model, ids, options = {}) {
  const { maxTokens = Infinity, stopTokens, signal, inputs = {}, chunkTokens, function: name, ...rest } = options;
  const { seed = Math.floor(Math.random() * 2 ** 32), mask, logProbabilities, ...settings } = rest;
  const decoder = findDecoder(model, name);
  const isBatch = typeof ids?.[0] === "object";
  const prompts = isBatch ? Array.from(ids, checkPrompt) : [checkPrompt(ids)];
  const stops = new Set(checkIds("stopTokens", stopTokens ?? decoder.generation.stopTokens));
  if (maxTokens !== Infinity) checkCount("maxTokens", maxTokens, 0);
  if (chunkTokens !== undefined) checkCount("chunkTokens", chunkTokens, 1);
  const given = samplerInputs(decoder, settings);
  signal?.throwIfAborted();
  if (!maxTokens) return;

  /** @type {GpuTensor[]} */
  const made = [];
  try {
    Object.assign(given, await encoded(model, decoder, inputs, made, signal));
    const mayReuse = !Object.keys(inputs).length; // the cache depends on them, and they may have changed
    /** @type {(number[] | null)[]} Null once a row has stopped. */
    const answers = prompts.map(() => []);
    const outputs = logProbabilities ? ["token", "log_probability"] : ["token"];
    const eachStep = mask && (() => maskInputs(decoder, mask, answers));
    const request = { inputs: given, outputs, seed, count: maxTokens, chunkTokens, mayReuse, signal, eachStep };
    for await (const step of steps(model, decoder, prompts, request)) {
      const drawn = [...step.token.data].map(Number).map((token, row) => {
        if (!answers[row] || stops.has(token)) return (answers[row] = null);
        answers[row].push(token);
        return logProbabilities ? { token, logProbability: step.log_probability.data[row] } : token;
      });
      if (drawn.every((each) => each === null)) return;
      yield isBatch ? drawn : drawn[0];
    }
  } finally {
    for (const tensor of made) tensor.dispose();
  }
}

/** @param {Model<any>} model @param {string} [name] */
function findDecoder(model, name) {
  const all = /** @type {Decoder[]} */ (Object.values(model.functions)).filter((each) => each.generation);
  const found = all.find((each) => each.name === (name ?? (all.length > 1 ? "main" : each.name)));
  if (found) return found;
  const remedy = all.length
    ? `give one of these as the option function: ${all.map((each) => each.name).join(", ")}`
    : "import a decoder that takes input_ids or inputs_embeds, with --state --sample logits";
  throw new InputError("generate", name ? `'${name}' is no decoder` : "the bundle has no one decoder", remedy);
}

/** @param {unknown} ids */
function checkPrompt(ids) {
  const prompt = checkIds("the prompt", ids);
  if (prompt.length) return prompt;
  throw new InputError("the prompt", "it is empty", "give at least the model's first token");
}

/**
 * The decoder's own inputs among `inputs`, with what the encoder makes of the others.
 * @param {Model<any>} model @param {Decoder} decoder @param {Record<string, unknown>} inputs
 * @param {GpuTensor[]} made Gets the tensors to dispose of. @param {AbortSignal} [signal]
 */
async function encoded(model, { generation: { encoder } }, inputs, made, signal) {
  const lacking = Object.entries(encoder?.outputs ?? {}).filter(([name]) => !(name in inputs));
  if (!encoder || !lacking.length) return inputs;
  const names = model.functions[encoder.function].inputs.map(({ name }) => name);
  const entries = Object.entries(inputs);
  /** @type {Record<string, any>} */
  const theirs = Object.fromEntries(entries.filter(([name]) => names.includes(name)));
  const ours = Object.fromEntries(entries.filter(([name]) => !names.includes(name)));
  const shape = theirs.input_ids?.shape;
  if (names.includes("attention_mask") && shape)
    theirs.attention_mask ??= { data: Array(shape[0] * shape[1]).fill(1), shape };
  const outputs = lacking.map(([, name]) => name);
  /** @type {Record<string, any>} */
  const results = await model.run(theirs, { function: encoder.function, outputs, keepOnGpu: true, signal });
  made.push(...Object.values(results));
  for (const [name, output] of lacking) ours[name] = results[output];
  for (const [name, input] of Object.entries(encoder.inputs)) ours[name] ??= theirs[input];
  return ours;
}
