// Scalar functions that WGSL lacks, or leaves too loose. A shader gets the ones that it calls.

// A constant expression may not be infinite or NaN, but a call may.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

// By the bits, since a driver may assume that comparisons never meet these values.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn is_inf(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u; }

fn with_sign_of(size: f32, x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(size) | (bitcast<u32>(x) & 0x80000000u)); }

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

fn sigmoid(x: f32) -> f32 {
  let small = exp(-abs(x));
  return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

fn exp_minus_one(x: f32) -> f32 {
  let series = x * (1.0 + x * (0.5 + x * (0.16666667 + x * (0.041666668 + x * (0.008333334 + x * 0.0013888889)))));
  return select(exp(x) - 1.0, series, abs(x) < 0.25);
}

fn log_one_plus(x: f32) -> f32 {
  let t = x / (2.0 + x);
  let s = t * t;
  return select(log(1.0 + x), 2.0 * t * (1.0 + s * (0.33333334 + s * (0.2 + s * 0.14285715))), abs(x) < 0.25);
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
fn hyperbolic_cosine(x: f32) -> f32 { return select(cosh(x), exp(abs(x) - 0.6931472), abs(x) > 88.0); }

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

// WGSL promises sin and cos only to 2^-11, and only up to pi; position encodings need thousands.
fn sine_and_cosine(x: f32) -> vec2<f32> {
  let quarters = round(x * 0.63661975);
  let r = fma(quarters, -7.54979e-8, fma(quarters, -4.837513e-4, fma(quarters, -1.5703125, x)));
  let s = r * r;
  let sine = r + r * s * (-0.16666667 + s * (0.008333334 + s * (-1.984127e-4 + s * 2.7557319e-6)));
  let cosine = 1.0 + s * (-0.5 + s * (0.041666668 + s * (-0.0013888889 + s * 2.4801588e-5)));
  let quadrant = i32(quarters);
  let turned = select(vec2(sine, cosine), vec2(cosine, -sine), (quadrant & 1) != 0);
  return select(select(turned, -turned, (quadrant & 2) != 0), vec2(sin(x), cos(x)), abs(x) > 1e6);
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
  let larger = max(abs(x), abs(y));
  let ratio = select(select(min(abs(x), abs(y)) / larger, 1.0, abs(x) == abs(y)), 0.0, larger == 0.0);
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
