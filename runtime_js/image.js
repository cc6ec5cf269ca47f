// @ts-self-types="./image.d.ts"
// Pictures to tensors, on the GPU. compiler/tools/tensors/pictures.py does the same for the shell.
import { storageBuffer, withErrorScopes } from "./device.js";
import { InputError, messageOf } from "./errors.js";
import { CHANNEL_COUNTS, LAYOUTS, PICTURE, pictureSettings, requireOneOf } from "./image-layout.js";
import { bindGroup, uniformBuffer } from "./passes.js";
import { GpuTensor, checkShape } from "./tensors.js";
/** @import { ImageOptions, Pixels } from "./image.js" */
/** @import { DType } from "./types.js" */

export { bindCanvas } from "./image-canvas.js";

const SIZE_PREFIXES = ["natural", "video", "display"]; // of images, videos and video frames
const WORKGROUP_SIDE = 8;
const DEEP_STRIP = 32; // Chromium 156 fails to copy more pixels across at once from a picture of 16 bits a sample
const MOST_FLOAT32_TEXELS = 1 << 22;

// Pillow's bilinear filter: a triangle that widens as the picture shrinks, so that fine detail does not alias.
const RESAMPLE = /* wgsl */ `${PICTURE}
@group(0) @binding(1) var<storage, read_write> tensor: array<u32>;
@group(0) @binding(2) var source: texture_2d<f32>;

fn levels(texel: vec2i) -> vec4f {
  let color = saturate(textureLoad(source, texel, 0)); // a float texture keeps colours that sRGB lacks
  let on_white = color.rgb * color.a + (1 - color.a);
  if (picture.channels == 1) { return vec4f(dot(on_white, vec3f(0.299, 0.587, 0.114))); }
  return select(vec4f(on_white, 1), color, picture.channels == 4);
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (any(id.xy >= vec2u(picture.size))) { return; }
  let center = picture.start + (vec2f(id.xy) + 0.5) * picture.scale;
  let reach = max(picture.scale, vec2f(1));
  let first = max(vec2i(center - reach + 0.5), vec2i(0));
  let end = min(vec2i(center + reach + 0.5), vec2i(textureDimensions(source)));
  var sum = vec4f(0);
  var total = 0.0;
  for (var y = first.y; y < end.y; y++) {
    for (var x = first.x; x < end.x; x++) {
      let weights = max(1 - abs(vec2f(f32(x), f32(y)) + 0.5 - center) / reach, vec2f(0));
      sum += weights.x * weights.y * levels(vec2i(x, y));
      total += weights.x * weights.y;
    }
  }
  let values = (sum / total - picture.mean) / picture.deviation;
  for (var channel = 0u; channel < u32(picture.channels); channel++) {
    let value = values[channel];
    tensor[offset(id.xy, channel)] = select(u32(round(value)), bitcast<u32>(value), picture.is_float > 0);
  }
}
`;

/** @type {WeakMap<GPUDevice, GPUComputePipeline>} */
const resamplers = new WeakMap();

/** @type {typeof import("./image.js").imageToTensor} */
export async function imageToTensor(device, source, options = {}) {
  const where = "imageToTensor()";
  const [width, height] = sizeOf(source);
  if (!(width > 0 && height > 0)) throw new InputError(where, "the picture is empty", "wait for it to load");
  const { region = { x: 0, y: 0, width, height } } = options;
  const inside =
    region.x >= 0 && region.x + region.width <= width && region.y >= 0 && region.y + region.height <= height;
  if (!inside || !(region.width > 0 && region.height > 0)) {
    throw new InputError(where, `the region is empty, or not within ${width}x${height}`);
  }
  const isStill = "naturalWidth" in source || source.constructor?.name === "ImageBitmap";
  if (!needsBitmap(source)) return resample(device, source, { ...options, region }, isStill);

  const file = /** @type {HTMLImageElement} */ (source).currentSrc;
  const bitmap = await createImageBitmap(/** @type {any} */ (source), { premultiplyAlpha: "none" }).catch(unreadable);
  try {
    // With srcset, an image has more or fewer pixels than its natural size.
    const [x, y] = [bitmap.width / width, bitmap.height / height];
    const scaled = { x: region.x * x, y: region.y * y, width: region.width * x, height: region.height * y };
    const size = {
      width: options.width ?? Math.round(scaled.width),
      height: options.height ?? Math.round(scaled.height),
    };
    // Firefox rounds the colours of a bitmap's translucent pixels, but not those of the image itself.
    const isSame = "naturalWidth" in source && x === 1 && y === 1 && source.complete && source.currentSrc === file;
    return await resample(device, isSame ? source : bitmap, { ...options, ...size, region: scaled }, isStill);
  } finally {
    bitmap.close();
  }
}

/**
 * @param {GPUDevice} device @param {GPUCopyExternalImageSource | Pixels} source
 * @param {ImageOptions<DType> & Required<Pick<ImageOptions<DType>, "region">>} options
 * @param {boolean} isStill whether it may come from a file with more than 8 bits a sample
 */
async function resample(device, source, options, isStill) {
  const where = "imageToTensor()";
  const [fullWidth, fullHeight] = sizeOf(source);
  const { region, width = region.width, height = region.height, channels = 3, dtype = "float32" } = options;
  const { layout = "nchw", resize = "stretch" } = options;
  const shape = layout === "nchw" ? [1, channels, height, width] : [1, height, width, channels];
  requireOneOf(where, "channels", channels, CHANNEL_COUNTS);
  requireOneOf(where, "layout", layout, LAYOUTS);
  requireOneOf(where, "resize", resize, ["stretch", "crop"]);
  requireOneOf(where, "dtype", dtype, ["float32", "float16", "uint8"]);
  const bytes = 4 * checkShape(where, shape);
  if (!bytes) throw new InputError(where, "the size is empty");

  let [scaleX, scaleY] = [region.width / width, region.height / height];
  if (resize === "crop") scaleX = scaleY = Math.min(scaleX, scaleY);
  const across = span(region.x + (region.width - width * scaleX) / 2, width, scaleX, fullWidth);
  const down = span(region.y + (region.height - height * scaleY) / 2, height, scaleY, fullHeight);
  const side = device.limits.maxTextureDimension2D;
  if (across.size > side || down.size > side) {
    const remedy = "give a region, or shrink it with createImageBitmap's resizeWidth";
    throw new InputError(where, `the picture is larger than the device's ${side} pixels a side`, remedy);
  }
  const settings = pictureSettings(where, { width, height, channels, layout, dtype }, options);
  settings.push(across.start, down.start, scaleX, scaleY);

  /** @type {(GPUBuffer | GPUTexture)[]} */
  const temporary = [];
  /** @type {GpuTensor | undefined} */
  let tensor;
  try {
    await withErrorScopes(device, where, () => {
      const usage = GPUTextureUsage.TEXTURE_BINDING | GPUTextureUsage.COPY_DST | GPUTextureUsage.RENDER_ATTACHMENT;
      const size = [across.size, down.size];
      // float16 halves the memory of a large photograph, and holds a level to a sixteenth of an 8-bit step.
      const deep = across.size * down.size > MOST_FLOAT32_TEXELS ? "rgba16float" : "rgba32float";
      const texture = device.createTexture({ size, format: isStill ? deep : "rgba8unorm", usage });
      const uniforms = uniformBuffer(device, new Float32Array(settings));
      temporary.push(texture, uniforms);
      upload(device, source, [across.first, down.first], texture);
      tensor = new GpuTensor(device, storageBuffer(device, bytes), shape, dtype);

      const pipeline =
        resamplers.get(device) ??
        device.createComputePipeline({
          layout: "auto",
          compute: { module: device.createShaderModule({ code: RESAMPLE }) },
        });
      resamplers.set(device, pipeline);
      const encoder = device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(
        0,
        bindGroup(device, pipeline, [{ buffer: uniforms }, { buffer: tensor.buffer }, texture.createView()]),
      );
      pass.dispatchWorkgroups(Math.ceil(width / WORKGROUP_SIDE), Math.ceil(height / WORKGROUP_SIDE));
      pass.end();
      device.queue.submit([encoder.finish()]);
    }).errors;
    return /** @type {any} */ (tensor);
  } catch (error) {
    tensor?.dispose();
    throw error;
  } finally {
    for (const resource of temporary) resource.destroy();
  }
}

/** The source pixels along one axis that the filter touches, and where the tensor starts among them. @param {number} start @param {number} count @param {number} scale @param {number} full */
function span(start, count, scale, full) {
  const reach = Math.max(scale, 1);
  const first = Math.max(Math.floor(start - reach), 0);
  return { first, start: start - first, size: Math.min(Math.ceil(start + count * scale + reach), full) - first };
}

/** @param {any} source @returns {number[]} */
function sizeOf(source) {
  const prefix = SIZE_PREFIXES.find((name) => source?.[`${name}Width`] !== undefined);
  return prefix ? [source[`${prefix}Width`], source[`${prefix}Height`]] : [source?.width, source?.height];
}

/** @param {GPUDevice} device @param {GPUCopyExternalImageSource | Pixels} source @param {number[]} origin @param {GPUTexture} texture */
function upload({ queue }, source, origin, texture) {
  const size = [texture.width, texture.height];
  try {
    if (!("data" in source)) return copy(queue, source, origin, texture);
    const { data, width, height } = source;
    if (data.byteLength !== 4 * width * height || data.length !== data.byteLength)
      throw new Error("its data is not 4 bytes a pixel");
    const layout = { offset: 4 * (origin[1] * width + origin[0]), bytesPerRow: 4 * width };
    queue.writeTexture({ texture }, /** @type {Uint8Array<ArrayBuffer>} */ (data), layout, size);
  } catch (error) {
    unreadable(error);
  }
}

/** @param {GPUQueue} queue @param {GPUCopyExternalImageSource} source @param {number[]} origin @param {GPUTexture} texture */
function copy(queue, source, [left, top], texture, strip = texture.width) {
  try {
    for (let x = 0; x < texture.width; x += strip) {
      const size = [Math.min(strip, texture.width - x), texture.height];
      queue.copyExternalImageToTexture({ source, origin: [left + x, top] }, { texture, origin: [x, 0] }, size);
    }
  } catch (error) {
    if (strip <= DEEP_STRIP) throw error;
    copy(queue, source, [left, top], texture, DEEP_STRIP);
  }
}

/** @param {unknown} error @returns {never} */
function unreadable(error) {
  throw new InputError("imageToTensor()", `the picture cannot be read: ${messageOf(error)}`);
}

/**
 * Only a bitmap tells how many pixels an image has, Firefox copies no video, and raw bytes would lose their colour space.
 * @param {any} source
 */
function needsBitmap(source) {
  if ("data" in source) return (source.colorSpace ?? "srgb") !== "srgb";
  return SIZE_PREFIXES.some((prefix) => `${prefix}Width` in source);
}
