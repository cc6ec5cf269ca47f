// One thread computes four elements of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 32768u) { write_out_i4(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out_i4(i4: u32) {
  let t0 = load_in0_x4(i4);
  store_out0_x4(i4, vec4(hyperbolic_tangent(t0.x), hyperbolic_tangent(t0.y), hyperbolic_tangent(t0.z), hyperbolic_tangent(t0.w)));
}

@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> out0: array<vec2<u32>>;
fn load_in0_x4(i: u32) -> vec4<f32> { return in0[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = vec2(pack_halves(value.xy), pack_halves(value.zw)); }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

// WGSL's min and max may drop a NaN, and drivers turn a float comparison and a select into them.
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }

fn with_sign_of(size: f32, x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(size) | (bitcast<u32>(x) & 0x80000000u)); }

// WGSL leaves a NaN to the driver, and SwiftShader makes infinity of it.
fn exponential(x: f32) -> f32 { return or_nan(exp(x), x); }

fn exp_minus_one(x: f32) -> f32 {
  let series = x * (1.0 + x * (0.5 + x * (0.16666667 + x * (0.041666668 + x * (0.008333334 + x * 0.0013888889)))));
  return select(exponential(x) - 1.0, series, abs(x) < 0.25);
}

// Some drivers give NaN where exp overflows.
fn hyperbolic_tangent(x: f32) -> f32 {
  let e = exp_minus_one(-2.0 * abs(x));
  return with_sign_of(abs(e / (2.0 + e)), x);
}

// Some drivers' pack2x16float cuts toward zero, so half a unit is added first and the rest dropped. NaN stays NaN.
fn pack_halves(x: vec2<f32>) -> u32 {
  let raised = fma(bitcast<vec2<f32>>((bitcast<vec2<u32>>(x) >> vec2(23u)) << vec2(23u)), vec2(0x1p-11f), x);
  return pack2x16float(bitcast<vec2<f32>>(bitcast<vec2<u32>>(raised) & vec2(0xffffe000u)));
}
