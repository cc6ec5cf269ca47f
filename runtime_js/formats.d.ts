// The bundle's files and the command list, as docs/formats.md specifies them. Private to the runtime.
import type { DType, GpuTensor, InputTensor, Signature, Tensor, TensorSpec, Transfer } from "./types.d.ts";

export interface Shader {
  path: string;
  sha256: string;
  bindings: ("read" | "read_write" | "uniform")[];
  uniformBytes: number;
  features: string[];
}

export interface FunctionEntry extends Signature {
  inputs: (TensorSpec & { values: number })[];
  buffers: number[];
  carries?: boolean;
  generation?: Generation;
}

/** Another function. Each of its maps goes from a decoder's input to a name of its own. */
export interface Link {
  function: string;
  outputs: Record<string, string>;
  inputs: Record<string, string>;
}

export interface Generation {
  prompt: string | null;
  embeddings: string | null;
  fed: string[];
  context: number | null;
  mostTokens: number | null;
  replaced: number[];
  stopTokens: number[];
  encoder: Link | null;
  embedder: Link | null;
}

export type Decoder = FunctionEntry & { generation: Generation };

export interface StepRequest {
  inputs: Record<string, unknown>;
  outputs: string[];
  seed: number;
  count: number;
  chunkTokens?: number;
  mayReuse: boolean;
  signal?: AbortSignal;
  /** Inputs to replace. Nothing is then queued ahead. */
  eachStep?: () => Promise<Record<string, unknown>> | Record<string, unknown>;
}

export interface DecodedStep {
  lengths: number[];
  outputs: Record<string, Tensor>;
  error?: Error;
}

export interface Description {
  wasm: { path: string; sha256: string };
  weightsDigest: string;
  limits: Record<string, number>;
  unbounded: boolean;
  features: string[];
  traits: string[];
  pageStride?: number;
  uniformBytes: number;
  shaders: Shader[];
  buffers: { kind: "activation" | "weight" | "derived" | "state"; name?: string; bytes?: number }[];
  faults: { where: string; cause: string; remedy?: string; isOverflow?: boolean }[];
  functions: FunctionEntry[];
  launches: { kernel: number }[];
  kernels: { variants: { offer?: number; adapters?: string[] }[]; packs?: string[]; halfProducts?: boolean }[];
}

export interface WeightRecord {
  dtype: string;
  format: "raw" | "f32-to-bf16";
  nbytes: number;
  byteOffset: number;
  tensor: string;
  tensorOffset: number;
}

export interface Shard {
  dataPath: string;
  nbytes: number;
  sha256: string;
  records: WeightRecord[];
}

export interface Manifest {
  metadata: { digest: string; standIn?: boolean };
  records: Shard[];
}

/** What the host program chooses variants by. */
export interface Configuration {
  /** Whether each of the description's holds. */
  traits: boolean[];
  /** By kernel. With none or 0, the adapter decides. */
  offers: number[];
}

export interface CommandList {
  resumed?: boolean;
  complete: boolean;
  commands: Uint32Array;
  uniforms: Uint8Array<ArrayBuffer>;
  sizes: Uint32Array;
  values: Float64Array;
  /** For `learn`. */
  work: number;
}

export interface Pipeline {
  pipeline: GPUComputePipeline;
  layout: GPUBindGroupLayout;
}

export interface Dispatch {
  pipeline: GPUComputePipeline;
  group: GPUBindGroup;
  offsets: number[];
  x: number;
  y: number;
  z: number;
  shader: number;
  launch: number;
}

/** Encodes a copy or a clear, or holds a dispatch. */
export type Step = ((encoder: GPUCommandEncoder) => void) | Dispatch;

/** Puts timestamps on the compute passes of a profile. */
export interface Probe {
  isPerDispatch: boolean;
  pass(first: Dispatch): GPUComputePassDescriptor;
}

/** Bytes to read back. An empty range may have no buffer. */
export type Range = { buffer: GPUBuffer; offset: number; start: number; bytes: number }[];

/** A decoded list, ready to encode. */
export interface Recording {
  commands: Uint32Array;
  /** Each is submitted on its own. */
  batches: Step[][];
  /** Those that a SUBMIT command ends, and whether that ends a slice too. */
  longBatches: Map<number, number>;
  /** The batches, if they are ready for the next run. */
  encoded: GPUCommandBuffer[];
  uses: number;
  waitedMs?: number;
  /** The operands of the other commands. */
  pages: number[][];
  inputs: number[][];
  outputs: number[][];
  reads: number[][];
  checks: number[][];
}

export type Numbers = InputTensor["data"];

/** A checked input: its numbers, or the tensor that holds them on the GPU. */
export interface Argument {
  where: string;
  dtype: DType;
  shape: readonly number[];
  data?: Numbers;
  wide?: boolean;
  gpu?: GpuTensor;
}

/** What a model is made of. */
export interface Parts {
  files: import("./files.js").Files;
  description: Description;
  device: GPUDevice;
  host: import("./host.js").Host;
  shaders: import("./shaders.js").Shaders;
  buffers: import("./buffers.js").Buffers;
  memory: import("./memory.js").Memory;
  disposal: AbortSignal;
  manifest?: Manifest;
}

/** Has a model to itself. It must end with `reconfigure` once it has touched the host program or the buffers. */
export type Borrower = (
  parts: Parts,
  executor: import("./executor.js").Executor,
  loaded: Map<number, State>,
  reconfigure: (change: Partial<Configuration>, request: LoadRequest) => Promise<void>,
) => Promise<void>;

export interface LoadRequest extends Transfer {
  allShaders?: boolean;
  /** The run that must fit the budget, in place of typical ones. */
  call?: Call;
  /** The fastest memory plan to consider. */
  plan?: number;
}

/** What passes between the host and the GPU in a run. With no `outputs`, all of them come back. */
export type Transfers = Pick<Call, "inputs"> & Partial<Call>;

/** What a loaded function remembers between runs. A reset replaces it. */
export interface State {
  name: string;
  /** A run replaces some of it, so one that fails loses it. */
  carries?: boolean;
  /** Of its caches, if it has any. */
  lengths: number[];
  /** The outcome of the last run that returned before the GPU had finished it, on which the caches depend. */
  lastRun?: Promise<unknown>;
  /** The call of `generate` that is under way. Its steps may have written past `lengths`. */
  stream?: object;
  /** Why the caches cannot be trusted. */
  lost?: Error;
}

/** One call of a function. */
export interface Call {
  inputs: Argument[];
  /** By index. One that is not wanted is absent. */
  outputs: (undefined | { name: string; dtype: DType; wide?: boolean; keep: boolean })[];
  /** There are outputs, and all are kept, so the last list need not be waited for. */
  staysOnGpu?: boolean;
  /** It has its own copy of the inputs, and has not ended its turn. */
  mayRestart?: boolean;
  /** The GPU may have begun to replace carried state. */
  hasReplaced?: boolean;
  /** Only for a function with caches. */
  state?: State;
  signal?: AbortSignal;
}
