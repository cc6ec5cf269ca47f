import type { GpuTensor, InputTensor, Model } from "./types.d.ts";

type Ids = ArrayLike<number | bigint>;

/** Token ids; or a bit for each token, the lowest bit first, as grammar libraries give; or nothing, for all tokens. */
type Allowed = readonly number[] | ReadonlySet<number> | Int32Array | Uint32Array | null | undefined;

interface Drawn {
  token: number;
  /** After biases, penalties and masks, and before the temperature, top-k, top-p and min-p. */
  logProbability: number;
}

export interface GenerateOptions {
  /** The most tokens to yield. With no limit, it goes on to a stop token or a full context. */
  maxTokens?: number;
  /** It ends at one of these, and does not yield it. By default, those that the bundle was imported with. */
  stopTokens?: Iterable<number>;
  /** The next token then rejects with its reason. */
  signal?: AbortSignal;
  /** 1 by default. 0 takes the likeliest token. */
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  seed?: number;
  repetitionPenalty?: number;
  presencePenalty?: number;
  frequencyPenalty?: number;
  /** By token, what to add to its logit. */
  logitBias?: Record<number, number> | ReadonlyMap<number, number>;
  suppressTokens?: Iterable<number>;
  /** Called before each step, for each row that has not stopped. No step is then queued ahead. */
  mask?: (answer: number[], row: number) => Allowed | Promise<Allowed>;
  /** Yield a `Drawn` for each token. */
  logProbabilities?: boolean;
  /** The encoder's inputs, and any other that the decoder takes. */
  inputs?: Record<string, InputTensor | GpuTensor>;
  /** The most tokens of the prompt in one step: 512 by default. More are faster, and take more memory. */
  chunkTokens?: number;
  /** The decoder, in a bundle that has several. */
  function?: string;
}

type WithLogProbabilities = GenerateOptions & { logProbabilities: true };

export function generate(model: Model<any>, ids: Ids, options: WithLogProbabilities): AsyncGenerator<Drawn, void>;
export function generate(
  model: Model<any>,
  ids: readonly Ids[],
  options: WithLogProbabilities,
): AsyncGenerator<(Drawn | null)[], void>;
/** The tokens that follow the whole prompt `ids`. What the cache holds of the prompt is not computed again. */
export function generate(model: Model<any>, ids: Ids, options?: GenerateOptions): AsyncGenerator<number, void>;
/** For a batch of prompts of any lengths, each step's tokens. A row that has stopped has null. */
export function generate(
  model: Model<any>,
  ids: readonly Ids[],
  options?: GenerateOptions,
): AsyncGenerator<(number | null)[], void>;

export {}; // or all of the above would be exported
