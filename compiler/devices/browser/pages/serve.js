// The page of `serve`: any bundle's signature, and a run on seeded inputs or on a picture.
import { benchmark } from "../../../../runtime_js/benchmark.js";
import { BundleError, InputError } from "../../../../runtime_js/errors.js";
import { bindCanvas, imageToTensor } from "../../../../runtime_js/image.js";
import { load } from "../../../../runtime_js/index.js";
import { byId, element, formatBytes, formatTime, showAdapter, showFailure, showProgress, showStatus } from "./dom.js";
import { showChat } from "./serve-chat.js";
import { madeUpInputs, pictureLayout, readPicture, typedInput } from "./serve-inputs.js";
import { describeValues, tensorCard } from "./serve-outputs.js";
import { Sounds } from "./serve-sound.js";
/** @import { GpuTensor, InputTensor, Model, Signature, TensorSpec } from "../../../../runtime_js/types.js" */
/** @import { BoundCanvas, Levels } from "../../../../runtime_js/image.js" */

/** @type {Record<string, { mean: number[], std: number[] }>} */
const LEVELS = {
  unit: { mean: [0], std: [1] },
  signed: { mean: [0.5], std: [0.5] },
  imagenet: { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225] },
  bytes: { mean: [0], std: [1 / 255] },
};
const BENCHMARK = { ms: 2000, leastRuns: 3, mostRuns: 200 };
const PREVIEW_HEIGHT = 320;

/** @type {Model} */
let model;
/** @type {Signature} */
let signature;
/** @type {Map<string, number>} The sizes that the user has set, which the others follow. */
const at = new Map();
/** @type {HTMLInputElement[]} */
let valueFields;
/** @type {ImageBitmap | undefined} */
let picture;
/** @type {Sounds} */
let sounds;
/** @type {File | undefined} One that was dropped while the page was busy. */
let waitingFile;
let hasOutputs = false;
/** @type {BoundCanvas[]} */
const canvases = [];
/** @type {Map<string, string[]>} The size and time of each function's first load. */
const loadFigures = new Map();

const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));
const pictureInput = () => signature.inputs.find(pictureLayout);

/** @param {number} channels @returns {Levels} */
function levelsFor(channels) {
  const { mean, std } = LEVELS[field("levels").value];
  return channels === mean.length ? { mean, std } : { mean: mean[0], std: std[0] };
}

/** Do `work` with the controls off, and show how it ended. @param {string} doing @param {() => Promise<string>} work */
async function attempt(doing, work) {
  field("controls").disabled = true;
  showStatus(doing, "busy");
  try {
    showStatus(await work(), "ready");
  } catch (error) {
    showFailure(`${doing} failed`, withPageRemedy(error));
  }
  field("controls").disabled = !signature;
  const file = waitingFile;
  waitingFile = undefined;
  if (signature) useFile(file);
}

/** The runtime's remedies are for a program, or for a deployed folder. @param {any} error */
function withPageRemedy(error) {
  if (error instanceof BundleError) {
    error.remedy = "check that serve still runs, and that build and export-params have finished; then reload this page";
  } else if (error instanceof InputError) {
    error.remedy = error.remedy || "type other values, or set other sizes";
  } else if (error?.remedy === "load the model again") error.remedy = "reload this page";
  return error;
}

/** Timings and outputs are those of the inputs that they came from. */
function inputsChanged() {
  for (const id of ["run-time", "median-time"]) byId(id).textContent = "–";
  byId("stale").hidden = !hasOutputs;
  if (document.body.dataset.state === "ready") showStatus("Ready", "ready");
}

/** Free what the outputs' cards hold. */
function forgetOutputs() {
  for (const canvas of canvases.splice(0)) canvas.dispose();
  sounds?.forgetPlayers();
}

/** @param {string} name */
async function choose(name) {
  forgetOutputs();
  signature = model.functions[name];
  at.clear();
  sounds = new Sounds(signature, at, useSound);
  valueFields = signature.inputs.map(({ name }) =>
    element("input", { placeholder: "seeded, or type values", ariaLabel: `Values of ${name}` }),
  );
  byId("inputs").replaceChildren(
    ...signature.inputs.flatMap((spec, i) =>
      "default" in spec
        ? []
        : tensorCard(spec.name, spec, ...(spec === pictureInput() ? [] : [valueFields[i], ...sounds.controls(spec)])),
    ),
  );
  byId("outputs").replaceChildren(...signature.outputs.map((spec) => tensorCard(spec.name, spec)));
  byId("picture").hidden = !pictureInput();
  byId("main").hidden = byId("figures").hidden = hasOutputs = false;
  inputsChanged();
  for (const id of ["weights", "load-time"]) byId(id).textContent = "–";

  const start = performance.now();
  let bytes = 0;
  await model.loadFunction(name, {
    onProgress({ loaded, total, compiled, shaders, fraction }) {
      bytes = total;
      showProgress(fraction, 1);
      const downloading = `Loading: ${formatBytes(loaded)} of ${formatBytes(total)}`;
      showStatus(loaded < total ? downloading : `Compiling: ${compiled} of ${shaders} shaders`, "busy");
    },
  });
  showProgress(1, 1);
  const figures = loadFigures.get(name) ?? [formatBytes(bytes), formatTime(performance.now() - start)];
  loadFigures.set(name, figures);
  [byId("weights").textContent, byId("load-time").textContent] = figures;
  showSizes((await madeUpInputs(name, at, 0)).sizes);
  return "Ready";
}

/** @param {[string, number][]} sizes */
function showSizes(sizes) {
  const labels = sizes.map(([name, size]) => {
    const { min, max } = signature.dimensions.find((each) => each.name === name) ?? { min: 0, max: null };
    const input = element("input", { type: "number", min: `${min}`, max: `${max ?? ""}`, value: `${size}` });
    input.oninput = () => (input.value ? at.set(name, Number(input.value)) : at.delete(name));
    return element("label", {}, name, input);
  });
  byId("dimensions").replaceChildren(...labels);
}

/** @param {TensorSpec} spec @param {number} index @param {InputTensor} madeUp @returns {Promise<InputTensor>} */
async function makeInput(spec, index, madeUp) {
  const shape = [...madeUp.shape];
  const place = picture && spec === pictureInput() && pictureLayout(spec);
  if (!picture || !place) {
    const typed = valueFields[index].value.trim();
    valueFields[index].ariaInvalid = "true"; // until it has been read
    const input = typed ? typedInput(typed, spec, shape) : (sounds.tensor(spec, shape) ?? madeUp);
    valueFields[index].ariaInvalid = null;
    return input;
  }
  const tensor = await imageToTensor(model.device, picture, {
    ...place,
    ...levelsFor(place.channels),
    width: shape[place.widthAxis],
    height: shape[place.heightAxis],
    resize: /** @type {"stretch" | "crop"} */ (field("resize").value),
    dtype: spec.dtype === "uint8" ? "uint8" : "float32",
  });
  // As a host array, so that timings count the upload whatever the input is.
  const { data, shape: size } = await tensor.read().finally(() => tensor.dispose());
  return { data, shape: size };
}

/**
 * Do `work` on the form's inputs. While the model refuses made-up ones, plainer ones are tried, as `run` does.
 * @param {(inputs: Record<string, InputTensor>) => Promise<string>} work
 */
async function withInputs(work) {
  await sounds.prepare();
  let firstError;
  for (let refusals = 0; ; refusals++) {
    const { sizes, inputs } = await madeUpInputs(signature.name, at, refusals);
    if (!inputs) throw firstError;
    showSizes(sizes);
    for (const [index, spec] of signature.inputs.entries())
      if (Object.hasOwn(inputs, spec.name)) inputs[spec.name] = await makeInput(spec, index, inputs[spec.name]);
    try {
      return await work(inputs);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      firstError ??= error;
    }
  }
}

/** @param {Record<string, InputTensor>} inputs */
async function run(inputs) {
  await model.reset();
  const start = performance.now();
  const outputs = Object.entries(await model.run(inputs, { function: signature.name, keepOnGpu: true }));
  try {
    const results = await Promise.all(outputs.map(([, tensor]) => tensor.read()));
    byId("run-time").textContent = formatTime(performance.now() - start);
    forgetOutputs();
    const cards = outputs.map(async ([name, tensor], i) =>
      tensorCard(
        name,
        tensor,
        ...(await drawn(tensor)),
        ...(await sounds.player(name, results[i])),
        ...describeValues(results[i]),
      ),
    );
    byId("outputs").replaceChildren(...(await Promise.all(cards)));
    byId("stale").hidden = hasOutputs = true;
  } finally {
    for (const [, tensor] of outputs) tensor.dispose();
  }
  return picture && pictureInput() ? "Ran on the picture" : "Ran on the inputs below";
}

/** A canvas, if the tensor is a picture. @param {GpuTensor} tensor */
async function drawn(tensor) {
  const place = pictureLayout(tensor);
  if (!place || tensor.wide) return [];
  const canvas = element("canvas");
  const view = bindCanvas(model.device, canvas);
  canvases.push(view);
  await view.show(tensor, { layout: place.layout, ...(place.channels === 3 && levelsFor(3)) });
  return [canvas];
}

/** @param {Record<string, InputTensor>} inputs */
async function time(inputs) {
  const options = { function: signature.name };
  const probe = await benchmark(model, inputs, { ...options, warmup: 1, runs: 1 });
  const runs = Math.min(Math.max(Math.floor(BENCHMARK.ms / probe.medianMs), BENCHMARK.leastRuns), BENCHMARK.mostRuns);
  const { medianMs, minMs, maxMs } = await benchmark(model, inputs, { ...options, warmup: 0, runs });
  byId("median-time").textContent = formatTime(medianMs);
  return `${runs} runs took from ${formatTime(minMs)} to ${formatTime(maxMs)}`;
}

/** @param {File | undefined} file */
function useFile(file) {
  if (!file) return;
  if (field("controls").disabled) waitingFile = file;
  else if (pictureInput()) usePicture(file);
  else if (sounds.firstInput) sounds.use(file);
  else {
    const remedy = "type values, or give a file of arrays to run --input";
    showFailure(
      "The file was not used",
      new InputError(file.name, "no input of this model takes a picture or a sound", remedy),
    );
  }
}

/** @param {File} file */
function usePicture(file) {
  attempt("Running", async () => {
    const bitmap = await readPicture(file, model.device.limits.maxTextureDimension2D);
    picture?.close();
    picture = bitmap;
    inputsChanged();
    const preview = /** @type {HTMLCanvasElement} */ (byId("preview"));
    preview.height = PREVIEW_HEIGHT;
    preview.width = (PREVIEW_HEIGHT * bitmap.width) / bitmap.height;
    preview.getContext("2d")?.drawImage(bitmap, 0, 0, preview.width, preview.height);
    preview.hidden = false;
    byId("drop-text").textContent = `${file.name}, ${bitmap.width} × ${bitmap.height}`;
    return withInputs(run);
  });
}

/** @param {() => Promise<TensorSpec>} open Reads the file, and says which input has it. */
function useSound(open) {
  attempt("Running", async () => {
    valueFields[signature.inputs.indexOf(await open())].value = "";
    inputsChanged();
    return withInputs(run);
  });
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  if (event.submitter?.id === "benchmark") attempt("Timing", () => withInputs(time));
  else attempt("Running", () => withInputs(run));
};
byId("function").onchange = () => attempt("Loading", () => choose(field("function").value));
byId("form").oninput = ({ target }) => /** @type {HTMLInputElement} */ (target).type === "file" || inputsChanged();
byId("file").onchange = () => {
  useFile(field("file").files?.[0]);
  field("file").value = ""; // so that the same file can be chosen again
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  useFile(event.dataTransfer?.files[0]);
};

await attempt("Loading", async () => {
  const budget = new URLSearchParams(location.search).get("memoryBudget");
  model = await load("bundles/bundle/", {
    functions: [],
    cache: false,
    memoryBudget: budget ? Number(budget) : undefined,
  });
  showAdapter(model.device.adapterInfo);
  const names = Object.keys(model.functions);
  byId("function").append(...names.map((name) => element("option", { value: name }, name)));
  byId("chooser").hidden = names.length < 2;
  const status = await choose(names[0]);
  await showChat(model, /** @type {HTMLElement} */ (document.querySelector("main")));
  return status;
});
