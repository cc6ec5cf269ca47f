// usage: deno run --allow-read --allow-write --allow-env main.js PICTURE OUTPUT.png
import { Jimp } from "jimp";
import { imageToTensor } from "./dist/runtime/image.js";
import { load } from "./dist/runtime/index.js";

const SIDE = 1024; // what RMBG-1.4 was trained at, where the model leaves it open

/**
 * The model's confidence as a grey picture, stretched to the full range as RMBG-1.4's own pipeline does.
 * @param {import("./dist/runtime/index.js").Tensor<"float32">} confidence
 */
function toMask({ data, shape }) {
  const low = data.reduce((a, b) => Math.min(a, b));
  const range = data.reduce((a, b) => Math.max(a, b)) - low || 1;
  const mask = new Jimp({ width: shape.at(-1), height: shape.at(-2), color: 0xffffffff });
  data.forEach((value, at) => mask.bitmap.data.fill(Math.round((255 * (value - low)) / range), 4 * at, 4 * at + 3));
  return mask;
}

/** @param {string} source @param {string} destination */
async function removeBackground(source, destination) {
  const picture = await Jimp.read(source);
  const model = await load(new URL("./dist/", import.meta.url));
  const [{ name, shape }] = model.functions.main.inputs;
  const [height, width] = shape.slice(2).map((size) => (typeof size === "number" ? size : SIDE));
  const input = await imageToTensor(model.device, picture.bitmap, { width, height, mean: 0.5 });
  const { output } = await model.run({ [name]: input });
  picture.mask(toMask(output).resize({ w: picture.width, h: picture.height }));
  await Deno.writeFile(destination, await picture.getBuffer("image/png"));
  model.dispose();
}

if (Deno.args.length !== 2) {
  console.error("usage: remove-background PICTURE OUTPUT.png");
  Deno.exit(2);
}
await removeBackground(...Deno.args).catch((error) => {
  console.error(`error: ${error.message}`);
  Deno.exit(1);
});
