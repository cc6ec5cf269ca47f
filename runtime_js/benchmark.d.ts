import type { GpuTensor, InputTensor, Model, RunOptions } from "./types.d.ts";

interface Timing {
  medianMs: number;
  minMs: number;
  maxMs: number;
  timesMs: number[];
}

/** Time `runs` (20) whole calls of `model.run`, after `warmup` (3) others. State is reset before each. */
export function benchmark(
  model: Model<any>,
  inputs: Record<string, InputTensor | GpuTensor>,
  options?: RunOptions & { runs?: number; warmup?: number },
): Promise<Timing>;

export {}; // or all of the above would be exported
