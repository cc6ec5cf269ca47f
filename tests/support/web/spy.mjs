/** A new device that counts what is done with it. */
export async function spiedDevice() {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const live = new Set();
  const calls = {};
  const liveBytes = () => [...live].reduce((sum, buffer) => sum + buffer.size, 0);
  const wrap = (owner, name, after = () => {}) => {
    const original = owner[name].bind(owner);
    owner[name] = (...values) => {
      calls[name] = (calls[name] ?? 0) + 1;
      const result = original(...values);
      after(result);
      return result;
    };
  };
  wrap(device, "createBuffer", (buffer) => {
    live.add(buffer);
    spy.peakBytes = Math.max(spy.peakBytes, liveBytes());
    wrap(buffer, "destroy", () => live.delete(buffer));
  });
  for (const name of ["createBindGroup", "createShaderModule"]) wrap(device, name);
  wrap(device.queue, "submit");
  const spy = {
    device,
    liveBytes,
    peakBytes: 0,
    /** From now on, a buffer that would take more than `bytes` in all is invalid, and the GPU is out of memory. */
    runOutAt(bytes) {
      const { createBuffer, pushErrorScope, popErrorScope } = device;
      const scopes = [];
      device.pushErrorScope = (filter) => (scopes.push({ filter }), pushErrorScope.call(device, filter));
      device.popErrorScope = () => {
        const [{ error }, real] = [scopes.pop(), popErrorScope.call(device)];
        return Promise.resolve(real).then((other) => error ?? other);
      };
      device.createBuffer = (options) => {
        if (liveBytes() + options.size <= bytes) return createBuffer(options);
        scopes.findLast(({ filter }) => filter === "out-of-memory").error = { message: "full" };
        const invalid = createBuffer({ ...options, usage: 0 });
        live.delete(invalid);
        return invalid;
      };
    },
    /** The calls that `work` makes. */
    async count(work) {
      for (const name in calls) delete calls[name];
      await work();
      return { ...calls };
    },
  };
  return spy;
}
