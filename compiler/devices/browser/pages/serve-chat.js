// The chat of `serve`, for a bundle that generates text. The server has the tokenizer and the chat template.
import { generate } from "../../../../runtime_js/generate.js";
import { converse, problemBox, showProblem } from "./conversation.js";
import { byId, element, showProgress, showStatus } from "./dom.js";
import { ask } from "./serve-calls.js";
/** @import { Decoder } from "../../../../runtime_js/formats.js" */
/** @import { Model } from "../../../../runtime_js/index.js" */

/** Begin the page with a chat. `others` has its other uses of the model. @param {Model} model @param {HTMLElement} others */
export async function showChat(model, others) {
  const decoders = /** @type {Record<string, Decoder>} */ (model.functions);
  if (!Object.values(decoders).some((each) => each.generation)) return;
  const root = element("section", { id: "chat", className: "card conversation", ariaLabel: "Chat" });
  let about;
  try {
    if (!(about = await ask("chat"))) return;
  } catch (error) {
    showProblem(root.appendChild(problemBox()), error);
  }
  if (about) {
    showStatus("Loading the chat’s functions", "busy");
    const { encoder, embedder } = decoders[about.function].generation;
    const names = [about, encoder, embedder].flatMap((each) => each?.function ?? []);
    await model.loadFunction(names, { onProgress: ({ fraction }) => showProgress(fraction, 1) });
  }
  byId("problem").after(root);
  if (!about) return;

  const { firstTokens, stopTokens } = about;
  const { temperature, ...settings } = about.settings;
  const context = decoders[about.function].generation.context ?? Infinity;
  converse(root, {
    context,
    temperature,
    hasTurns: about.hasTurns,
    encode: (messages) => ask("encode", messages),
    decode: (tokens, prompt) => ask("decode", [tokens, about.continuesPrompt ? prompt : []]),
    room: firstTokens ? ({ length }) => (length > context ? 0 : context + 1 - firstTokens.length) : undefined,
    async *generate(prompt, options) {
      const inputs = firstTokens ? { input_ids: { data: prompt, shape: [1, prompt.length] } } : {};
      const all = { ...settings, ...options, stopTokens, inputs, function: about.function };
      others.inert = true; // a run would take the cache
      try {
        yield* generate(model, /** @type {number[]} */ (firstTokens ?? prompt), /** @type {{}} */ (all));
      } finally {
        others.inert = false;
      }
    },
  });
}
