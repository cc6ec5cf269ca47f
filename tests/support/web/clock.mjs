/** Until `restore`, the clock moves in ticks, and with the dispatches of watched models: 1 ms if slow, or else 0.1. */
export function simulateClock(tick) {
  let now = 0;
  Object.defineProperty(performance, "now", {
    value: () => tick * Math.floor((now += 1e-4) / tick),
    configurable: true,
  });
  const costs = new WeakMap();
  const wrap = (owner, name, after) => {
    const original = owner[name].bind(owner);
    owner[name] = (...values) => {
      const result = original(...values);
      after(result, ...values);
      return result;
    };
  };
  return {
    restore: () => delete performance.now,
    watch(model) {
      wrap(model.device, "createCommandEncoder", (encoder) => {
        let ms = 0;
        wrap(encoder, "beginComputePass", (pass) =>
          wrap(pass, "setPipeline", (_, { label }) => (ms += label.includes("slow") ? 1 : 0.1)),
        );
        wrap(encoder, "finish", (commands) => costs.set(commands, ms));
      });
      wrap(model.device.queue, "submit", (_, all) => all.forEach((commands) => (now += costs.get(commands) ?? 0)));
      return model;
    },
  };
}
