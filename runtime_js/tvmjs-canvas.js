// Draws as TVM does: a word a pixel, opaque, and stretched over the canvas, which keeps its size.
import { Surface } from "./passes.js";

const WHITE = [1, 1, 1, 1];

const STRETCH = /* wgsl */ `
@group(0) @binding(0) var<uniform> size: vec2i;
@group(0) @binding(1) var<storage, read> pixels: array<u32>;

struct Corner {
  @builtin(position) position: vec4f,
  @location(0) place: vec2f,
}

// One triangle that covers the canvas.
@vertex
fn corner(@builtin(vertex_index) index: u32) -> Corner {
  let place = vec2f(f32(index & 1), f32(index >> 1)) * 2;
  return Corner(vec4f(place.x * 2 - 1, 1 - place.y * 2, 0, 1), place);
}

fn color(pixel: vec2i) -> vec3f {
  let within = clamp(pixel, vec2i(0), size - 1);
  return unpack4x8unorm(pixels[within.y * size.x + within.x]).rgb;
}

@fragment
fn paint(@location(0) place: vec2f) -> @location(0) vec4f {
  let center = place * vec2f(size) - 0.5;
  let first = vec2i(floor(center));
  let share = fract(center);
  let upper = mix(color(first), color(first + vec2i(1, 0)), share.x);
  let lower = mix(color(first + vec2i(0, 1)), color(first + 1), share.x);
  return vec4f(mix(upper, lower, share.y), 1);
}
`;

export class Canvas {
  #surface;

  /** @param {GPUDevice} device @param {HTMLCanvasElement | OffscreenCanvas} canvas */
  constructor(device, canvas) {
    this.#surface = new Surface(device, canvas, STRETCH, "opaque");
  }

  /** With no picture, it is white. Rejects if the GPU objects. @param {{ buffer: GPUBuffer, shape: number[] }} [picture] */
  draw(picture) {
    const drawn = picture && { settings: Int32Array.from(picture.shape).reverse(), buffer: picture.buffer };
    return this.#surface.draw("showImage()", WHITE, drawn);
  }
}
