// One thread computes one element of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 10u) { write_out(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(i: u32) {
  let t0 = load_in0(i);
  var t1 = from_bits(0xff800000u);
  for (var r0_0 = 0u; r0_0 < 10u; r0_0++) {
    let t2 = load_in0(r0_0);
    t1 = larger(t1, t2);
  }
  var t3 = 0.0f;
  for (var r1_0 = 0u; r1_0 < 10u; r1_0++) {
    let t4 = load_in0(r1_0);
    t3 = t3 + exponential(settled(t4 - t1));
  }
  store_out0(i, divide(settled(exponential(settled(t0 - t1))), t3));
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> out0: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// For infinities and NaN. Under fast math, a driver that saw one would drop the select or the maximum that takes it.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

// A driver may rewrite arithmetic by the rules of real numbers, but not across this.
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | hidden(0u)); }

// WGSL's min and max may drop a NaN, and drivers turn a float comparison and a select into them.
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }

fn larger(a: f32, b: f32) -> f32 { return or_nan(or_nan(max(a, b), a), b); }

// Division is not correctly rounded, so whole and half quotients are made exact for floor, ceil and round.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  let nearest = round(quotient * 2.0) * 0.5;
  let high = bitcast<f32>(bitcast<u32>(b) & 0xfffff000u); // in halves, the test is exact even where fma is not fused
  return select(quotient, nearest, fma(nearest, b - high, fma(nearest, high, -a)) == 0.0);
}

// WGSL leaves a NaN to the driver, and SwiftShader makes infinity of it.
fn exponential(x: f32) -> f32 { return or_nan(exp(x), x); }
