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
    t3 = t3 + exp(settled(t4 - t1));
  }
  store_out0(i, divide(settled(exp(settled(t0 - t1))), t3));
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> out0: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// A constant expression may not be infinite or NaN, but a call may.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

// By the bits, since a driver may assume that comparisons never meet these values.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

// A driver may rewrite arithmetic by the rules of real numbers, but not across this: it cannot know that zero is zero.
var<private> hidden_zero: u32;
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | hidden_zero); }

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
