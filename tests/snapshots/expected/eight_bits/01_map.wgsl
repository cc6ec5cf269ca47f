// One thread computes one element of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 2048u) { write_out(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(i: u32) {
  var t0 = 0u;
  for (var r0_0 = 0u; r0_0 < 4u; r0_0++) {
    let t1 = load_in0(i * 4u + r0_0);
    let t2 = load_in1(0u);
    let t3 = at_least(round(settled(settled(divide(t1, t2)) * 2.0f)) * 0.5f, -65536.0f);
    let t4 = at_most(t3, 65536.0f);
    let t5 = bitcast<f32>(bitcast<u32>(t2) & 4294963200u);
    let t6 = divide(settled(settled(t1 - (t4 * t5)) - (t4 * settled(t2 - t5))), t2);
    let t7 = load_in1(1u);
    let t8 = i32(at_most(rectified(round(settled(t4 + t6)) + t7), 255.0f));
    let t9 = shift_left_u32((u32((t8 & 255i) - 128i) & 255u), u32(r0_0 * 8u));
    t0 = t0 + t9;
  }
  store_out0(i, t0);
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read> in1: array<f32>;
@group(0) @binding(2) var<storage, read_write> out0: array<u32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn load_in1(i: u32) -> f32 { return in1[i]; }
fn store_out0(i: u32, value: u32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

// A driver may rewrite arithmetic by the rules of real numbers, but not across this.
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | hidden(0u)); }

// WGSL's min and max may drop a NaN, and drivers turn a float comparison and a select into them.
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }

fn at_least(x: f32, bound: f32) -> f32 { return or_nan(max(x, bound), x); }

fn at_most(x: f32, bound: f32) -> f32 { return or_nan(min(x, bound), x); }

// The floats from -0 to minus infinity are the lowest integers.
fn rectified(x: f32) -> f32 { return select(x, 0.0, bitcast<i32>(x) <= -0x800000); }

// Division is not correctly rounded, so whole and half quotients are made exact for floor, ceil and round.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  let nearest = round(quotient * 2.0) * 0.5;
  let high = bitcast<f32>(bitcast<u32>(b) & 0xfffff000u); // in halves, the test is exact even where fma is not fused
  return select(quotient, nearest, fma(nearest, b - high, fma(nearest, high, -a)) == 0.0);
}

fn shift_left_u32(a: u32, count: u32) -> u32 { return select(a << count, 0u, count > 31u); }
