// Runs a decoder step after step, and keeps its state at the last step that was delivered. The host program decides
// what each step takes; docs/formats.md has the protocol.
import { InputError, untilAborted } from "./errors.js";
import { Checkpoints } from "./generation-checkpoints.js";
import { MOST_STEPS, StepQueue } from "./generation-queue.js";
import { lend } from "./model.js";
import { checkInputs } from "./tensors.js";
/** @import { Decoder, DecodedStep, State, StepRequest } from "./formats.js" */
/** @import { Model } from "./index.js" */

// A read back takes up to 10 ms in Deno. So each has the steps of about a frame, and another is always under way.
const READ_EVERY_MS = 16;
const READS_AHEAD = 2;

/** @type {WeakMap<number[], { rows: number[][], columns: number }>} By a state's lengths, the tokens that it holds. */
const contents = new WeakMap();

/**
 * The outputs of each step that draws a token.
 * @param {Model<any>} model @param {Decoder} decoder @param {number[][]} prompts @param {StepRequest} request
 */
export async function* steps(model, decoder, prompts, request) {
  const sequence = new Sequence(model, decoder, prompts, request);
  try {
    yield* delivered(sequence, request);
  } finally {
    await sequence.rewind();
    sequence.close();
  }
}

/** @param {Sequence} sequence @param {StepRequest} request */
async function* delivered(sequence, request) {
  /** @type {Promise<DecodedStep[]>[]} */
  const reads = [];
  let [left, size, time, recentSteps, recentMs] = [request.count, 1, 0, 0, 0];
  const queueAhead = async () => {
    while (left && reads.length < READS_AHEAD && !request.eachStep) {
      const { count, read } = await sequence.queue(Math.min(size, left));
      if (!read) return;
      reads.push(read);
      left -= count;
    }
  };
  /** The next steps are encoded while the GPU works on the prompt, so they do not delay its token. */
  const run = async () => {
    left--;
    const { step, reading } = await sequence.run();
    const [read, queued] = await Promise.allSettled([reading, queueAhead()]);
    for (const each of [read, queued]) if (each.status === "rejected") throw each.reason;
    return [step];
  };
  await sequence.start();
  while (left || reads.length) {
    const read = reads.shift();
    const done = await (read ? untilAborted(read, request.signal) : run());
    const now = performance.now();
    if (read) {
      // Reads often end in pairs, so one interval says little.
      [recentSteps, recentMs] = [recentSteps / 2 + done.length, recentMs / 2 + now - time];
      size = Math.min(Math.ceil((READ_EVERY_MS * recentSteps) / recentMs), 2 * size, MOST_STEPS);
    }
    time = now;
    await queueAhead();
    for (const step of done) {
      sequence.deliver(step);
      yield step.outputs;
    }
  }
}

class Sequence {
  /** @type {State} */
  #state = { name: "", lengths: [] };
  /** @type {number[]} What we left as the state's lengths. Any others are another call's. */
  #claim = [];
  /** @type {number[]} The lengths once the GPU has run all that it has. */
  #ahead = [];
  /** @type {StepQueue | undefined} */
  #queue;
  /** @type {Checkpoints | undefined} */
  #checkpoints;
  #kept = 0;
  #model;
  #decoder;
  #request;
  #rows;
  #length;
  #padding;
  #inputs;

  /** @param {Model<any>} model @param {Decoder} decoder @param {number[][]} prompts @param {StepRequest} request */
  constructor(model, decoder, prompts, request) {
    const lengths = prompts.map(({ length }) => length);
    const length = (this.#length = Math.max(...lengths));
    this.#padding = length - Math.min(...lengths);
    this.#rows = prompts.map((ids) => [...Array(length - ids.length).fill(ids.length - length), ...ids]);
    this.#model = model;
    this.#decoder = decoder;
    this.#request = request;
    const { prompt, fed } = decoder.generation;
    this.#inputs = { ...request.inputs };
    for (const { name, shape, values } of decoder.inputs) {
      if (name !== prompt && !fed.includes(name)) continue;
      if (name in this.#inputs) throw new InputError(`input '${name}'`, "generate makes it", "leave it out");
      this.#inputs[name] =
        name === prompt
          ? { data: this.#rows.flat(), shape: [prompts.length, length] }
          : { data: Array(values).fill(0), shape: shape.map((size) => (values ? size : 0)) };
    }
  }

  async start() {
    const { name } = this.#decoder;
    const find = async () => {
      /** @type {State | undefined} */
      let found;
      await lend(
        this.#model,
        async (_, __, loaded) => void (found = [...loaded.values()].find((each) => each.name === name)),
      );
      return found;
    };
    let state;
    while (!(state = await find()) || state.lost)
      await (state ? this.#model.reset(name) : this.#model.loadFunction(name));
    this.#state = state;
    state.stream = this;
    this.#claim = this.#ahead = state.lengths;
    const held = this.#request.mayReuse && contents.get(state.lengths);
    if (!held || held.rows.length !== this.#rows.length) return;
    const most = Math.min(held.columns, this.#length - 1); // the last token's logits are needed
    while (this.#kept < most && held.rows.every((row, i) => row[this.#kept] === this.#rows[i][this.#kept]))
      this.#kept++;
  }

  /**
   * Ordinary runs, up to the next token. They compile, make room and report errors.
   * @returns {Promise<{ step: DecodedStep, reading?: Promise<void> }>} The step has its outputs once they are read.
   */
  async run() {
    const { outputs: names, seed, signal, eachStep } = this.#request;
    /** @type {Record<string, any>} */
    const inputs = Object.assign(this.#inputs, await eachStep?.());
    const embeddings = await this.#embed();
    try {
      for (;;) {
        const keepOnGpu = this.#length - this.#kept > 1; // a chunk of the prompt is not waited for
        const options = { function: this.#decoder.name, outputs: names, keepOnGpu, seed, signal };
        const outputs = await /** @type {any} */ (this.#model).run({ ...inputs, ...embeddings }, options, this.#begin);
        const lengths = this.#state.lengths;
        this.#settle((this.#ahead = lengths));
        const isLast = (this.#kept = lengths[0]) >= this.#length;
        const reading = keepOnGpu ? readOrDrop(outputs, isLast) : undefined;
        if (isLast) return { step: { lengths, outputs }, reading };
        await reading;
      }
    } finally {
      for (const tensor of Object.values(embeddings)) tensor.dispose();
    }
  }

  /** Give the GPU up to `most` more steps, as far as they need nothing but submitting. @param {number} most */
  async queue(most) {
    /** @type {ReturnType<StepQueue["submit"]>} */
    let queued = { count: 0, lengths: this.#ahead };
    await lend(this.#model, async (parts, executor, loaded) => {
      this.#check([...loaded.values()].find(({ name }) => name === this.#decoder.name));
      const { embeddings, embedder, replaced } = this.#decoder.generation;
      if (replaced.length) this.#checkpoints ??= new Checkpoints(parts, replaced);
      if ((embeddings && !embedder) || this.#checkpoints?.areAffordable === false) return;
      this.#queue ??= new StepQueue(
        this.#model,
        parts,
        executor,
        this.#decoder,
        this.#state,
        this.#stepInputs(),
        this.#request.outputs,
      );
      const save = () => this.#checkpoints?.save(this.#ahead, this.#claim[0]);
      queued = this.#queue.submit(most, this.#ahead, this.#nextArguments, save);
      this.#ahead = queued.lengths;
      this.#kept = this.#ahead[0];
      if (queued.count) this.#settle(this.#claim);
    });
    return queued;
  }

  /** @param {DecodedStep} step */
  deliver({ lengths, outputs, error }) {
    this.#request.signal?.throwIfAborted();
    this.#check(this.#state);
    if (error) throw error;
    this.#rows.forEach((row, i) => row.push(Number(outputs.token.data[i])));
    this.#settle(lengths);
  }

  /** Go back to a copy of the state, and repeat the delivered steps after it. They draw the same tokens again. */
  async rewind() {
    const checkpoints = this.#checkpoints;
    if (!checkpoints) return;
    const [held] = this.#claim;
    await lend(this.#model, async (_, __, loaded) => {
      if (!this.#queue || held >= this.#ahead[0]) return;
      this.#check([...loaded.values()].find(({ name }) => name === this.#decoder.name));
      const start = checkpoints.restore(held);
      this.#ahead = this.#queue.submit(held - start[0], start, this.#nextArguments).lengths;
      if (this.#ahead[0] === held) this.#settle(this.#ahead);
    }).catch(() => {}); // the state is gone or another call's, or else stays marked as ahead
    checkpoints.dispose();
  }

  close() {
    if (this.#state.stream === this) this.#state.stream = undefined;
  }

  /** @param {number[]} lengths */
  #nextArguments = (lengths) => this.#arguments(lengths, lengths[0]);

  /** Within a run's turn, its arguments. @param {State} state */
  #begin = (state) => {
    this.#check(state);
    this.#queue = undefined; // it may outlive the model's configuration no further
    if (this.#kept < this.#ahead[0]) this.#leave(this.#claim, this.#kept, false); // even a run that fails overwrites
    return this.#arguments(this.#ahead, this.#kept);
  };

  /** @param {number[]} lengths @param {number} kept */
  #arguments(lengths, kept) {
    return [...lengths.slice(0, -4), this.#length, kept, this.#padding, this.#request.chunkTokens ?? 0];
  }

  /** Steps past these lengths count as not having run, unless they have replaced some of the state. @param {number[]} lengths */
  #settle(lengths) {
    const isExact = !this.#decoder.generation.replaced.length || lengths === this.#ahead;
    this.#leave(lengths, isExact ? lengths[0] : 0, isExact);
  }

  /** @param {number[]} lengths @param {number} columns Those that a later call may keep. @param {boolean} isExact Whether `run` may go on from here. */
  #leave(lengths, columns, isExact) {
    this.#claim = this.#state.lengths = [...lengths.slice(0, -4), 0, isExact ? 0 : 1, 0, 0];
    if (this.#request.mayReuse) contents.set(this.#claim, { rows: this.#rows, columns });
  }

  /** @param {State | undefined} state */
  #check(state) {
    if (state?.lost) throw state.lost;
    if (state !== this.#state || state.lengths !== this.#claim)
      throw new InputError("generate", "another call has used the model's cache meanwhile", "let one call end first");
  }

  /** For a decoder that takes embeddings, those of the prompt or of the last token. @returns {Promise<Record<string, any>>} */
  async #embed() {
    const { embeddings, embedder } = this.#decoder.generation;
    const isPrompt = this.#kept < this.#length;
    if (!embeddings) return {};
    if (!embedder) {
      const remedy = `import --add the graph that makes ${embeddings} of input_ids, as a function of its own`;
      throw new InputError(
        "generate",
        "the decoder takes embeddings, and no function of the bundle makes them",
        remedy,
      );
    }
    if (isPrompt && embeddings in this.#inputs) return {};
    const data = this.#rows.flatMap((row) => (isPrompt ? row : row.slice(-1))).map((id) => Math.max(id, 0));
    const [{ name }] = this.#model.functions[embedder.function].inputs;
    const ids = { data, shape: [this.#rows.length, data.length / this.#rows.length] };
    return this.#model.run({ [name]: ids }, { function: embedder.function, outputs: [embeddings], keepOnGpu: true });
  }

  /** The inputs of a step after the prompt, of which only the shapes count. */
  #stepInputs() {
    const { embeddings } = this.#decoder.generation;
    const inputs = { ...this.#inputs };
    for (const { name, shape } of this.#decoder.inputs)
      if (name === embeddings) inputs[name] = { bufferOn: true, shape: [this.#rows.length, 1, shape[2]] };
    return checkInputs(this.#decoder, inputs, this.#request.seed);
  }
}

/** Replace each tensor by its content. If a run that is not read fails, so does the next. @param {Record<string, any>} outputs @param {boolean} isWanted */
async function readOrDrop(outputs, isWanted) {
  const kept = Object.entries(outputs);
  try {
    await Promise.all(kept.map(async ([name, tensor]) => isWanted && (outputs[name] = await tensor.read())));
  } finally {
    for (const [, tensor] of kept) (tensor.takeOutcome()?.catch(() => {}), tensor.dispose());
  }
}
