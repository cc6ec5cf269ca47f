import assert from "node:assert/strict";
import { test } from "node:test";
import { Files } from "../../../runtime_js/files.js";
import { Scratch } from "../../../runtime_js/scratch.js";
import { streamWeights } from "../../../runtime_js/weights.js";

test("an onProgress that throws leaves no worker running", () => {
  let running = 0;
  globalThis.Worker = class {
    constructor() {
      running++;
    }
    terminate() {
      running--;
    }
  };
  const shards = [{ nbytes: 32 << 20, records: [{ tensor: "w" }] }];
  const onProgress = () => assert.fail("the page has no progress bar");
  assert.throws(() => streamWeights({}, shards, {}, new Map([["w", {}]]), Infinity, onProgress), /no progress bar/);
  assert.equal(running, 0);
});

test("an abort ends a download whose stream never reports it", { timeout: 5000 }, async (context) => {
  // Node's fetch leaves the body open when the abort comes with its last bytes.
  const body = new ReadableStream({ type: "bytes", start: (source) => source.enqueue(new Uint8Array(8)) });
  context.mock.method(globalThis, "fetch", async () => new Response(body));
  const controller = new AbortController();
  const shard = { dataPath: "shard.bin", sha256: "0", nbytes: 8 };
  const abortSoon = () => setTimeout(() => controller.abort());
  const files = new Files("http://localhost/", false);
  await assert.rejects(files.shard(shard, new Scratch(8, false), abortSoon, controller.signal), { name: "AbortError" });
});
