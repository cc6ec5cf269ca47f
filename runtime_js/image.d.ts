import type { GpuTensor } from "./types.d.ts";

/** RGBA bytes, as in `ImageData`. This is the one source that works in Deno and Node too. */
export interface Pixels {
  data: Uint8Array | Uint8ClampedArray;
  width: number;
  height: number;
}

// Deno's types lack the DOM, so these two name none of it.

/** What the platform's GPU can copy from: in a browser, an image, bitmap, video or canvas. */
type ExternalImage = GPUQueue extends { copyExternalImageToTexture(from: { source: infer Source }, ...to: any[]): void }
  ? Source
  : never;

/** An `HTMLCanvasElement` or an `OffscreenCanvas`. */
interface Canvas {
  width: number;
  height: number;
  getContext(kind: "webgpu"): unknown;
}

/** A float tensor holds `(level - mean) / std`, with levels from 0 to 1. An integer tensor holds 0 to 255. */
export interface Levels {
  /** One number, or one a channel. 0 by default. */
  mean?: number | readonly number[];
  /** One number, or one a channel. 1 by default. */
  std?: number | readonly number[];
}

export interface ImageOptions<T> extends Levels {
  /** The tensor's size: by default, the pixels that the region has. */
  width?: number;
  height?: number;
  /** The part of the source to use: all by default. An image is `naturalWidth` wide here, as for `drawImage`. */
  region?: { x: number; y: number; width: number; height: number };
  /** `stretch` (the default) uses the whole region, and `crop` its largest centre that has the tensor's proportions. */
  resize?: "stretch" | "crop";
  /** 3 by default. With 1 or 3, a transparent picture is put on white. */
  channels?: 1 | 3 | 4;
  /** `nchw` by default. */
  layout?: "nchw" | "nhwc";
  /** `float32` by default. */
  dtype?: T;
}

/** Resize (bilinear, with antialiasing) and normalise a picture on the GPU. The caller disposes of the tensor. */
export function imageToTensor<T extends "float32" | "float16" | "uint8" = "float32">(
  device: GPUDevice,
  source: ExternalImage | Pixels,
  options?: ImageOptions<T>,
): Promise<GpuTensor<T>>;

interface ShowOptions extends Levels {
  /** By default, channels come first if that axis has 1, 3 or 4 elements. */
  layout?: "nchw" | "nhwc";
}

export interface BoundCanvas {
  /** Give the canvas the tensor's size and draw it, with no read back. The tensor may be disposed of right away. */
  show(tensor: GpuTensor, options?: ShowOptions): Promise<void>;
  /** Make the canvas transparent. */
  clear(): Promise<void>;
  dispose(): void;
}

export function bindCanvas(device: GPUDevice, canvas: Canvas): BoundCanvas;

export {}; // or all of the above would be exported
