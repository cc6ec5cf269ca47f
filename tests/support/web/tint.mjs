// Reads one JSON string of WGSL a line, and answers each with Tint's complaint or null.
// Dawn's null backend validates without a driver, and offers every optional feature.
import { createInterface } from "node:readline";
import { create, globals } from "webgpu";

Object.assign(globalThis, globals);
const gpu = create(["backend=null"]);
const adapter = await gpu.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ["shader-f16", "subgroups"] });

for await (const line of createInterface({ input: process.stdin })) {
  device.pushErrorScope("validation");
  device.createShaderModule({ code: JSON.parse(line) });
  console.log(JSON.stringify((await device.popErrorScope())?.message ?? null));
}
globalThis.keepAlive = gpu; // Dawn crashes if this is collected while a device lives
process.exit(0);
