// How a tensor holds a picture, for the shaders of image.js and image-canvas.js.
// WGSL stands in modules, since nothing else loads with no build step in every host and bundler.
import { InputError } from "./errors.js";
import { isFloat } from "./tensors.js";
/** @import { Levels } from "./image.js" */
/** @import { DType } from "./types.js" */

/** @typedef {{ width: number, height: number, channels: number, layout: string, dtype: DType }} Picture */

export const CHANNEL_COUNTS = [1, 3, 4];
export const LAYOUTS = ["nchw", "nhwc"];

export const PICTURE = /* wgsl */ `
struct Picture {
  mean: vec4f,
  deviation: vec4f,
  size: vec2f,
  channels: f32,
  channels_first: f32,
  is_float: f32,
  // The tensor's corner in the texture, and the texels to a pixel of the tensor.
  @align(16) start: vec2f,
  scale: vec2f,
}
@group(0) @binding(0) var<uniform> picture: Picture;

fn offset(pixel: vec2u, channel: u32) -> u32 {
  let size = vec2u(picture.size);
  let index = pixel.y * size.x + pixel.x;
  return select(index * u32(picture.channels) + channel, channel * size.x * size.y + index, picture.channels_first > 0);
}
`;

/** The start of the struct `Picture`. @param {string} where @param {Picture} picture @param {Levels} levels */
export function pictureSettings(where, { width, height, channels, layout, dtype }, { mean = 0, std = 1 }) {
  const statistics = (isFloat(dtype) ? [mean, std] : [0, dtype === "bool" ? 1 : 1 / 255]).flatMap((given) => {
    const values = [given].flat();
    if (![1, channels].includes(values.length) || !values.every(Number.isFinite)) {
      throw new InputError(where, `mean and std must each be one number, or ${channels}`);
    }
    return [0, 1, 2, 3].map((channel) => values[channel] ?? values[0]);
  });
  return [...statistics, width, height, channels, Number(layout === "nchw"), Number(isFloat(dtype)), 0, 0, 0];
}

/** @param {string} where @param {string} name @param {unknown} value @param {unknown[]} choices */
export function requireOneOf(where, name, value, choices) {
  if (!choices.includes(value)) throw new InputError(where, `${name} is ${value}, not one of ${choices.join(", ")}`);
}
