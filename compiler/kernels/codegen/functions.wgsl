// Scalar functions that WGSL lacks, or leaves too loose. A shader gets the ones that it calls.

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// For infinities and NaN. Under fast math, a driver that saw one would drop the select or the maximum that takes it.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

fn is_inf(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == hidden(0x7f800000u); }

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < hidden(0x7f800000u); }

// A driver may rewrite arithmetic by the rules of real numbers, but not across this.
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | hidden(0u)); }

// WGSL's min and max may drop a NaN, and drivers turn a float comparison and a select into them.
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }

fn larger(a: f32, b: f32) -> f32 { return or_nan(or_nan(max(a, b), a), b); }

fn smaller(a: f32, b: f32) -> f32 { return or_nan(or_nan(min(a, b), a), b); }

fn at_least(x: f32, bound: f32) -> f32 { return or_nan(max(x, bound), x); }

fn at_most(x: f32, bound: f32) -> f32 { return or_nan(min(x, bound), x); }

// The floats from -0 to minus infinity are the lowest integers.
fn rectified(x: f32) -> f32 { return select(x, 0.0, bitcast<i32>(x) <= -0x800000); }

fn with_sign_of(size: f32, x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(size) | (bitcast<u32>(x) & 0x80000000u)); }

fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }

// Division is not correctly rounded, so whole and half quotients are made exact for floor, ceil and round.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  let nearest = round(quotient * 2.0) * 0.5;
  let high = bitcast<f32>(bitcast<u32>(b) & 0xfffff000u); // in halves, the test is exact even where fma is not fused
  return select(quotient, nearest, fma(nearest, b - high, fma(nearest, high, -a)) == 0.0);
}

fn square_root(x: f32) -> f32 {
  let root = sqrt(x);
  let nearest = round(root);
  return select(root, nearest, fma(nearest, nearest, -x) == 0.0);
}

fn remainder(a: f32, b: f32) -> f32 {
  if (is_inf(a) || is_nan(a) || is_nan(b) || b == 0.0) { return from_bits(0x7fc00000u); }
  var rest = abs(a);
  let size = abs(b);
  if (rest < size) { return a; }
  // Long division: each subtraction is exact.
  for (var shift = frexp(rest).exp - frexp(size).exp; shift >= 0; shift--) {
    let part = ldexp(ldexp(size, shift / 2), shift - shift / 2);
    if (rest >= part) { rest -= part; }
  }
  return with_sign_of(rest, a);
}

fn floor_mod(a: f32, b: f32) -> f32 {
  let rest = remainder(a, b);
  if (is_nan(rest)) { return rest; }
  if (rest == 0.0) { return with_sign_of(0.0, b); }
  return select(rest, rest + b, (rest < 0.0) != (b < 0.0));
}

// On sizes alone: Vulkan leaves the signed forms undefined for negative operands.
fn divide_i32(a: i32, b: i32) -> i32 {
  let size = i32(u32(abs(a)) / max(u32(abs(b)), 1u));
  return select(select(size, -size, (a < 0) != (b < 0)), 0, b == 0);
}

fn remainder_i32(a: i32, b: i32) -> i32 { return select(a - divide_i32(a, b) * b, 0, b == 0); }

fn floor_div_i32(a: i32, b: i32) -> i32 {
  return divide_i32(a, b) - i32(remainder_i32(a, b) != 0 && (a < 0) != (b < 0));
}

fn floor_mod_i32(a: i32, b: i32) -> i32 { return select(a - floor_div_i32(a, b) * b, 0, b == 0); }

fn divide_u32(a: u32, b: u32) -> u32 { return select(a / b, 0u, b == 0u); }

fn remainder_u32(a: u32, b: u32) -> u32 { return a % b; }

fn shift_left_u32(a: u32, count: u32) -> u32 { return select(a << count, 0u, count > 31u); }

fn shift_right_u32(a: u32, count: u32) -> u32 { return select(a >> count, 0u, count > 31u); }

fn shift_left_i32(a: i32, count: i32) -> i32 { return i32(shift_left_u32(u32(a), u32(count))); }

fn shift_right_i32(a: i32, count: i32) -> i32 { return a >> min(u32(count), 31u); }

fn power_u32(base: u32, exponent: u32) -> u32 {
  var total = 1u;
  var factor = base;
  for (var bits = exponent; bits != 0u; bits >>= 1u) {
    if ((bits & 1u) != 0u) { total *= factor; }
    factor *= factor;
  }
  return total;
}

fn power_i32(base: i32, exponent: i32) -> i32 {
  if (exponent < 0 && abs(base) != 1) { return 0; }
  return i32(power_u32(u32(base), u32(abs(exponent))));
}

// WGSL's pow is undefined for a base that is not positive, and inexact for whole results.
fn power(base: f32, exponent: f32) -> f32 {
  if (exponent == 0.0 || base == 1.0) { return 1.0; }
  if (is_nan(base) || is_nan(exponent)) { return base + exponent; }
  let whole = exponent == trunc(exponent);
  if (whole && abs(exponent) <= 32.0) {
    var total = 1.0;
    var factor = base;
    for (var bits = u32(abs(exponent)); bits != 0u; bits >>= 1u) {
      if ((bits & 1u) != 0u) { total *= factor; }
      factor *= factor;
    }
    return select(total, divide(1.0, total), exponent < 0.0);
  }
  if (base < 0.0 && !whole && !is_inf(base)) { return from_bits(0x7fc00000u); }
  var size = select(pow(abs(base), exponent), square_root(abs(base)), exponent == 0.5);
  if (base == 0.0 || is_inf(base)) { size = select(0.0, from_bits(0x7f800000u), (base == 0.0) == (exponent < 0.0)); }
  if (base == -1.0) { size = 1.0; }
  return select(size, -size, base < 0.0 && whole && fract(exponent * 0.5) == 0.5);
}

// WGSL leaves a NaN to the driver, and SwiftShader makes infinity of it.
fn exponential(x: f32) -> f32 { return or_nan(exp(x), x); }

fn power_of_two(x: f32) -> f32 { return or_nan(exp2(x), x); }

// WGSL defines logarithms only above zero. SwiftShader gives -88 at zero, and ignores the sign.
fn in_domain_of_log(result: f32, x: f32) -> f32 {
  let outside = select(from_bits(0x7fc00000u), from_bits(0xff800000u), x == 0.0);
  return or_nan(select(result, outside, x <= 0.0), x);
}

fn logarithm(x: f32) -> f32 { return in_domain_of_log(log(x), x); }

fn binary_logarithm(x: f32) -> f32 { return in_domain_of_log(log2(x), x); }

fn sigmoid(x: f32) -> f32 {
  let small = exp(-abs(x));
  return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

fn exp_minus_one(x: f32) -> f32 {
  let series = x * (1.0 + x * (0.5 + x * (0.16666667 + x * (0.041666668 + x * (0.008333334 + x * 0.0013888889)))));
  return select(exponential(x) - 1.0, series, abs(x) < 0.25);
}

fn log_one_plus(x: f32) -> f32 {
  let t = x / (2.0 + x);
  let s = t * t;
  return select(logarithm(1.0 + x), 2.0 * t * (1.0 + s * (0.33333334 + s * (0.2 + s * 0.14285715))), abs(x) < 0.25);
}

// Some drivers give NaN where exp overflows.
fn hyperbolic_tangent(x: f32) -> f32 {
  let e = exp_minus_one(-2.0 * abs(x));
  return with_sign_of(abs(e / (2.0 + e)), x);
}

fn hyperbolic_sine(x: f32) -> f32 {
  let near = 0.5 * (exp_minus_one(abs(x)) - exp_minus_one(-abs(x)));
  return with_sign_of(select(near, hyperbolic_cosine(x), abs(x) > 20.0), x);
}

// exp overflows a little before the result does.
fn hyperbolic_cosine(x: f32) -> f32 { return or_nan(select(cosh(x), exp(abs(x) - 0.6931472), abs(x) > 88.0), x); }

fn inverse_sinh(x: f32) -> f32 {
  let size = abs(x);
  let near = log_one_plus(size + size * size / (1.0 + sqrt(1.0 + size * size)));
  return with_sign_of(select(near, log(size) + 0.6931472, size > 1e9), x);
}

fn inverse_cosh(x: f32) -> f32 {
  if (x < 1.0) { return from_bits(0x7fc00000u); }
  return select(log_one_plus(x - 1.0 + sqrt((x - 1.0) * (x + 1.0))), log(x) + 0.6931472, x > 1e9);
}

fn inverse_tanh(x: f32) -> f32 { return 0.5 * (log_one_plus(x) - log_one_plus(-x)); }

// Abramowitz and Stegun 7.1.26, within 1.5e-7; the series keeps the relative error small near zero.
fn erf(x: f32) -> f32 {
  let s = x * x;
  let t = 1.0 / (1.0 + 0.3275911 * abs(x));
  let tail = t * (0.2548296 + t * (-0.28449672 + t * (1.4214138 + t * (-1.4531521 + t * 1.0614054)))) * exp(-s);
  let series = 1.1283792 * x * (1.0 + s * (-0.33333334 + s * (0.1 - s * 0.023809524)));
  return select(with_sign_of(1.0 - tail, x), series, s < 0.04);
}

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

fn cosine(x: f32) -> f32 { return sine_and_cosine(x).y; }

fn tangent(x: f32) -> f32 {
  let both = sine_and_cosine(x);
  return both.x / both.y;
}

// WGSL allows the inverse functions an error of 4096 units in the last place.
fn angle(y: f32, x: f32) -> f32 {
  if (is_nan(x) || is_nan(y)) { return x + y; }
  let longer = max(abs(x), abs(y));
  let ratio = select(select(min(abs(x), abs(y)) / longer, 1.0, abs(x) == abs(y)), 0.0, longer == 0.0);
  let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), ratio > 0.41421357);
  let s = t * t;
  let tail = 0.11111111 + s * (-0.09090909 + s * (0.07692308 - s * 0.06666667));
  var size = t + t * s * (-0.33333334 + s * (0.2 + s * (-0.14285715 + s * tail)));
  size += select(0.0, 0.7853982, ratio > 0.41421357);
  size = select(size, 1.5707964 - size, abs(y) > abs(x));
  return with_sign_of(select(size, 3.1415927 - size, bitcast<i32>(x) < 0), y);
}

fn inverse_tangent(x: f32) -> f32 { return angle(x, 1.0); }

fn inverse_sine(x: f32) -> f32 { return angle(x, sqrt((1.0 - x) * (1.0 + x))); }

fn inverse_cosine(x: f32) -> f32 { return angle(sqrt((1.0 - x) * (1.0 + x)), x); }

// quantizeToF16 may round either way, and is undefined past 65504.
fn round_to_float16(x: f32) -> f32 {
  if (is_nan(x)) { return x; }
  if (abs(x) >= 65520.0) { return with_sign_of(from_bits(0x7f800000u), x); }
  if (abs(x) < 0x1p-14f) { return round(x * 0x1p24f) * 0x1p-24f; }
  let bits = bitcast<u32>(x);
  return bitcast<f32>((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
}

// Some drivers' pack2x16float cuts toward zero, so half a unit is added first and the rest dropped. NaN stays NaN.
fn pack_halves(x: vec2<f32>) -> u32 {
  let raised = fma(bitcast<vec2<f32>>((bitcast<vec2<u32>>(x) >> vec2(23u)) << vec2(23u)), vec2(0x1p-11f), x);
  return pack2x16float(bitcast<vec2<f32>>(bitcast<vec2<u32>>(raised) & vec2(0xffffe000u)));
}

fn pack_bytes(x: vec4<i32>) -> u32 {
  let bytes = (vec4<u32>(x) & vec4(0xffu)) << vec4(0u, 8u, 16u, 24u);
  return bytes.x | bytes.y | bytes.z | bytes.w;
}

// Also for a NaN.
fn exceeds_float16(x: vec4<f32>) -> bool {
  let sizes = bitcast<vec4<u32>>(x) & vec4(0x7fffffffu);
  return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)) > 0x477fe000u;
}

fn widened(halves: vec2<u32>) -> vec4<f32> {
  return vec4(unpack2x16float(halves.x), unpack2x16float(halves.y));
}

fn narrowed(low: vec4<f32>, high: vec4<f32>) -> vec4<u32> {
  return vec4(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
}
