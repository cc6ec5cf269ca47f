// One thread computes one element of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < sizes.s0) { write_out(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return sizes.first_group + group.y * groups.x + group.x; }

fn write_out(i: u32) {
  let t0 = load_in0(i);
  store_out0(i, sine(t0));
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> out0: array<f32>;
struct Sizes {
  s0: u32,
  first_group: u32,
}
@group(0) @binding(2) var<uniform> sizes: Sizes;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// For infinities and NaN. Under fast math, a driver that saw one would drop the select or the maximum that takes it.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

fn is_inf(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == hidden(0x7f800000u); }

// The upper word of a product.
fn multiply_high(a: u32, b: u32) -> u32 {
  let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let other = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other >> 16u);
}

// The fraction of a turn in |x| >= 1/2 radians, as (upper, lower) words: its mantissa times those bits of 2 / pi that
// make no whole turns (Payne and Hanek). In integers it is right for every float, and no driver can reorder it.
fn fraction_of_turn(x: f32) -> vec2<u32> {
  let mantissa = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
  let skipped = ((bitcast<u32>(x) >> 23u) & 0xffu) - 120u;
  var words = vec4(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
  if (skipped >= 32u) { words = vec4(words.yzw, 0xf534ddc0u); }
  if (skipped >= 64u) { words = vec4(words.yzw, 0xdb629599u); }
  if (skipped >= 96u) { words = vec4(words.yzw, 0x3c439041u); }
  if (skipped >= 128u) { words = vec4(words.yzw, 0xfe5163abu); }
  let window = (words.xyz << vec3(skipped % 32u)) | ((words.yzw >> vec3(1u)) >> vec3(31u - skipped % 32u));
  let carried = multiply_high(mantissa, window.z);
  let lower = mantissa * window.y + carried;
  return vec2(mantissa * window.x + multiply_high(mantissa, window.y) + u32(lower < carried), lower);
}

// WGSL promises sin and cos only to 2^-11, and only up to pi; position encodings and phases need far more.
fn sine_and_cosine(x: f32) -> vec2<f32> {
  if (is_nan(x) || is_inf(x)) { return vec2(from_bits(0x7fc00000u)); }
  var r = abs(x);
  var quadrant = 0u;
  if (r > 0.7853982) {
    let turn = fraction_of_turn(x);
    quadrant = (turn.x + 0x20000000u) >> 30u;
    let rest = bitcast<i32>(turn.x << 2u) >> 2u;
    let flip = bitcast<u32>(rest >> 31u); // both words get one sign, so that they do not cancel
    r = (f32(bitcast<u32>(rest) ^ flip) + f32(turn.y ^ flip) * 0x1p-32f) * select(1.4629181e-9, -1.4629181e-9, rest < 0);
  }
  let s = r * r;
  let sine = r + r * s * (-0.16666667 + s * (0.008333334 + s * (-1.984127e-4 + s * 2.7557319e-6)));
  let cosine = 1.0 + s * (-0.5 + s * (0.041666668 + s * (-0.0013888889 + s * 2.4801588e-5)));
  let turned = select(vec2(sine, cosine), vec2(cosine, -sine), (quadrant & 1u) != 0u);
  let both = select(turned, -turned, (quadrant & 2u) != 0u);
  return vec2(select(both.x, -both.x, bitcast<i32>(x) < 0), both.y);
}

fn sine(x: f32) -> f32 { return sine_and_cosine(x).x; }
