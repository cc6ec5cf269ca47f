import type { GpuTensor, InputTensor, Model } from "./types.d.ts";

interface CalibrateOptions {
  /** How long it may take: 5 by default. */
  seconds?: number;
  /** By default the only one, or else `main`. */
  function?: string;
  /** Rejects the call. What has been confirmed by then is kept. */
  signal?: AbortSignal;
}

export interface Calibration {
  /** How many times faster a whole run was measured to be than before this call. */
  speedup: number;
  /** The kernels that now have another variant. */
  changed: number;
  /** The variants that were timed. */
  tried: number;
  /** The variants that did not compile, or whose outputs differed. */
  rejected: number;
  /** Nothing is left to try for inputs of these shapes. */
  complete: boolean;
  /** Later loads will use the winners. If not, only this model does. */
  stored: boolean;
}

/**
 * Time the bundle's variants of each kernel on this GPU, switch the model to the fastest, and remember them.
 * `inputs` are those of a typical next run. Other calls of the model wait meanwhile, and its state stays as it is.
 */
export function calibrate(
  model: Model<any>,
  inputs: Record<string, InputTensor | GpuTensor>,
  options?: CalibrateOptions,
): Promise<Calibration>;

export {}; // or all of the above would be exported
