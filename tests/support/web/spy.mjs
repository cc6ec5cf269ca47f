/** A new device that counts what is done with it. */
export async function spiedDevice() {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const live = new Set();
  const calls = {};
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
    wrap(buffer, "destroy", () => live.delete(buffer));
  });
  for (const name of ["createBindGroup", "createShaderModule"]) wrap(device, name);
  wrap(device.queue, "submit");
  return {
    device,
    liveBytes: () => [...live].reduce((sum, buffer) => sum + buffer.size, 0),
    /** The calls that `work` makes. */
    async count(work) {
      for (const name in calls) delete calls[name];
      await work();
      return { ...calls };
    },
  };
}
