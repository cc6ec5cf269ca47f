// Fills a buffer with seeded random values, or with one word.
struct Fill { pattern: u32, seed: u32, low: f32, span: f32 }

@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(0) @binding(1) var<uniform> fill: Fill;

// PCG's output function: https://jcgt.org/published/0009/03/02/
fn scramble(seed: u32) -> u32 {
  let state = seed * 747796405u + 2891336453u;
  let word = ((state >> ((state >> 28u) + 4u)) ^ state) * 277803737u;
  return (word >> 22u) ^ word;
}

fn word_at(i: u32) -> u32 {
  let bits = scramble(i + scramble(fill.seed));
  let numbers = fill.low + fill.span * vec2(f32(bits >> 8u) / 16777216.0, f32(bits & 0xffffu) / 65536.0);
  switch fill.pattern {
    case 0u: { return fill.seed; }
    case 1u: { return bitcast<u32>(numbers.x); }
    case 2u: { return pack2x16float(numbers); }
    case 3u: { return u32(numbers.x); }
    default: { return bits; }
  }
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
  for (var i = id.x; i < arrayLength(&words); i += groups.x * 256u) {
    words[i] = word_at(i);
  }
}
