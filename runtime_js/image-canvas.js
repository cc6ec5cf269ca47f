// Tensors to canvases, with no read back.
import { release, retain } from "./device.js";
import { InputError } from "./errors.js";
import { CHANNEL_COUNTS, LAYOUTS, PICTURE, pictureSettings, requireOneOf } from "./image-layout.js";
import { Surface } from "./passes.js";
/** @import { Picture } from "./image-layout.js" */
/** @import { GpuTensor } from "./tensors.js" */

const TRANSPARENT = [0, 0, 0, 0];

const SHOW = /* wgsl */ `${PICTURE}
@group(0) @binding(1) var<storage, read> tensor: array<u32>;

// One triangle that covers the canvas.
@vertex
fn corner(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
  return vec4f(f32(index & 1) * 4 - 1, f32(index >> 1) * 4 - 1, 0, 1);
}

@fragment
fn paint(@builtin(position) position: vec4f) -> @location(0) vec4f {
  var color = vec4f(1);
  for (var channel = 0u; channel < u32(picture.channels); channel++) {
    let word = tensor[offset(vec2u(position.xy), channel)];
    let value = select(f32(bitcast<i32>(word)), bitcast<f32>(word), picture.is_float > 0);
    color[channel] = saturate(value * picture.deviation[channel] + picture.mean[channel]);
  }
  return vec4f(select(color.rgb, color.rrr, picture.channels == 1) * color.a, color.a);
}
`;

/** @type {typeof import("./image.js").bindCanvas} */
export function bindCanvas(device, canvas) {
  /** @type {Surface | undefined} */
  let surface = new Surface(device, canvas, SHOW, "premultiplied");
  retain(device);
  /** @param {string} where */
  const bound = (where) => {
    if (surface) return surface;
    throw new InputError(where, "the canvas has been disposed of");
  };

  return {
    async show(tensor, options = {}) {
      const where = "show()";
      const target = bound(where);
      if (!("bufferOn" in tensor)) throw new InputError(where, "the tensor is not on the GPU", "run with keepOnGpu");
      const buffer = /** @type {GpuTensor} */ (tensor).bufferOn(device, where);
      const picture = pictureOf(where, tensor, options.layout);
      const settings = Float32Array.of(...pictureSettings(where, picture, options), 0, 0, 0, 0);
      if (canvas.width !== picture.width) canvas.width = picture.width;
      if (canvas.height !== picture.height) canvas.height = picture.height;
      const painted = target.draw(where, TRANSPARENT, { settings, buffer });
      await Promise.all([tensor.ready(), painted]);
    },
    clear: async () => bound("clear()").draw("clear()", TRANSPARENT),
    dispose() {
      if (!surface) return;
      surface.close();
      surface = undefined;
      release(device);
    },
  };
}

/** @param {string} where @param {import("./index.js").GpuTensor} tensor @param {string} [layout] @returns {Picture} */
function pictureOf(where, { shape, dtype, wide }, layout) {
  if (wide) throw new InputError(where, "the tensor has 64-bit elements", "cast it to float32 in the model");
  const axes = shape.length === 2 ? [1, ...shape] : shape.slice(-3);
  if (shape.length === 2 || !layout) layout = CHANNEL_COUNTS.includes(axes[0]) ? "nchw" : "nhwc";
  requireOneOf(where, "layout", layout, LAYOUTS);
  const [channels, height, width] = layout === "nchw" ? axes : [axes[2], axes[0], axes[1]];
  if (!CHANNEL_COUNTS.includes(channels) || !(height && width) || shape.slice(0, -3).some((size) => size !== 1)) {
    const remedy = "a picture is [1, C, H, W] or [1, H, W, C], with 1, 3 or 4 channels";
    throw new InputError(where, `a tensor of shape [${shape.join(", ")}] is not one picture`, remedy);
  }
  return { width, height, channels, layout, dtype };
}
