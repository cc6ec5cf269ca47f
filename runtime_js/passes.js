// What the runtime's few shaders of its own share: their bindings, and drawing over a whole canvas.
import { withErrorScopes } from "./device.js";
import { InputError } from "./errors.js";

/** @param {GPUDevice} device @param {ArrayBufferView<ArrayBuffer>} values */
export function uniformBuffer(device, values) {
  const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
  const buffer = device.createBuffer({ size: Math.ceil(values.byteLength / 16) * 16, usage });
  device.queue.writeBuffer(buffer, 0, values);
  return buffer;
}

/** @param {GPUDevice} device @param {GPUComputePipeline | GPURenderPipeline} pipeline @param {GPUBindingResource[]} resources */
export function bindGroup(device, pipeline, resources) {
  const entries = resources.map((resource, binding) => ({ binding, resource }));
  return device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
}

export class Surface {
  #device;
  #context;
  #pipeline;

  /**
   * @param {GPUDevice} device @param {{ getContext(kind: "webgpu"): unknown }} canvas
   * @param {string} code It draws one triangle, and binds its uniforms and then the pixels.
   * @param {GPUCanvasAlphaMode} alphaMode
   */
  constructor(device, canvas, code, alphaMode) {
    const context = /** @type {GPUCanvasContext | null} */ (canvas.getContext("webgpu"));
    if (!context) throw new InputError("bindCanvas()", "the canvas already has another kind of context");
    const format = navigator.gpu.getPreferredCanvasFormat();
    context.configure({ device, format, alphaMode });
    const module = device.createShaderModule({ code });
    const fragment = { module, targets: [{ format }] };
    this.#pipeline = device.createRenderPipeline({ layout: "auto", vertex: { module }, fragment });
    this.#device = device;
    this.#context = context;
  }

  /**
   * Rejects if the GPU objects.
   * @param {string} where @param {number[]} background
   * @param {{ settings: ArrayBufferView<ArrayBuffer>, buffer: GPUBuffer }} [picture]
   */
  draw(where, background, picture) {
    const [device, pipeline] = [this.#device, this.#pipeline];
    return withErrorScopes(device, where, () => {
      const encoder = device.createCommandEncoder();
      const view = this.#context.getCurrentTexture().createView();
      const pass = encoder.beginRenderPass({
        colorAttachments: [{ view, clearValue: background, loadOp: "clear", storeOp: "store" }],
      });
      let uniforms;
      if (picture) {
        uniforms = uniformBuffer(device, picture.settings);
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, bindGroup(device, pipeline, [{ buffer: uniforms }, { buffer: picture.buffer }]));
        pass.draw(3);
      }
      pass.end();
      device.queue.submit([encoder.finish()]);
      uniforms?.destroy();
    }).errors;
  }

  close() {
    this.#context.unconfigure();
  }
}
