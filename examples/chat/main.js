import { load } from "./model/runtime/index.js";
import { Tokenizer } from "./tokenizers.js";

const END = "<|im_end|>";
const SYSTEM = "<|im_start|>system\nYou are a helpful assistant.";

const $ = (selector) => document.querySelector(selector);
const form = $("form");
addEventListener("error", ({ error }) => ($("#status").textContent = error.message));
addEventListener("unhandledrejection", ({ reason }) => ($("#status").textContent = reason.message));

const json = async (name) => (await fetch(name)).json();
const tokenizer = new Tokenizer(await json("tokenizer.json"), await json("tokenizer_config.json"));
const model = await load("model/", { onProgress: ({ fraction }) => ($("progress").value = fraction) });

// The keys and values of all that was said stay on the GPU, so each run takes only the new tokens.
let length = 0;

/** @param {number[]} ids @param {number} seed @returns {Promise<number>} the next token */
async function feed(ids, seed) {
  const scalar = (value) => ({ data: [value], shape: [] });
  const total = length + ids.length;
  const { token } = await model.run({
    input_ids: { data: ids, shape: [1, ids.length] },
    attention_mask: { data: new Int32Array(total).fill(1), shape: [1, total] },
    temperature: scalar(form.temperature.valueAsNumber),
    top_k: scalar(50),
    top_p: scalar(0.9),
    seed: scalar(seed),
  });
  length = total;
  return Number(token.data[0]);
}

/** @param {string} message @param {HTMLElement} bubble */
async function answer(message, bubble) {
  const [seed] = crypto.getRandomValues(new Uint32Array(1));
  const turn = `${length ? "" : SYSTEM}${END}\n<|im_start|>user\n${message}${END}\n<|im_start|>assistant\n`;
  let token = await feed(tokenizer.encode(turn).ids, seed);
  const [start, tokens] = [performance.now(), []];
  while (token !== tokenizer.token_to_id(END) && tokens.length < form.most.valueAsNumber) {
    tokens.push(token);
    bubble.textContent = tokenizer.decode(tokens, { clean_up_tokenization_spaces: false });
    bubble.scrollIntoView({ block: "end" });
    token = await feed([token], seed);
    $("#status").textContent = `${((1000 * tokens.length) / (performance.now() - start)).toFixed(1)} tokens a second`;
  }
}

/** @param {string} className @param {string} textContent @returns {HTMLElement} */
const say = (className, textContent) =>
  $("ol").appendChild(Object.assign(document.createElement("li"), { className, textContent }));

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const message = form.message.value;
  form.message.value = "";
  say("user", message);
  $("fieldset").disabled = true;
  await answer(message, say("assistant", "")).finally(() => ($("fieldset").disabled = false));
  form.message.focus();
});

$("#restart").addEventListener("click", async () => {
  await model.reset();
  length = 0;
  $("ol").replaceChildren();
});

$("progress").hidden = true;
$("fieldset").disabled = false;
$("#status").textContent = "Ready";
