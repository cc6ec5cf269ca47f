// A fixed chain of dependent arithmetic: its time tells the GPU's clock, and many of them raise it.
@group(0) @binding(0) var<storage, read_write> sink: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) thread: u32) {
  var state = thread;
  for (var step = 0u; step < 4096u; step++) {
    state = (state ^ (state >> 7u)) * 747796405u + step;
  }
  if (state == 1u) { sink[0] = state; }
}
