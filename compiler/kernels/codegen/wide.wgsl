// 64-bit arithmetic on (low, high) words, in integers alone: see `ir/wide_scalars.py`. Floats round as IEEE 754 says.

fn u64_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a + b + vec2(0u, u32(a.x + b.x < a.x)); }

fn u64_sub(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a - b - vec2(0u, u32(a.x < b.x)); }

fn is_below(a: vec2<u32>, b: vec2<u32>) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }

fn is_none(a: vec2<u32>) -> bool { return (a.x | a.y) == 0u; }

fn whole_product(a: u32, b: u32) -> vec2<u32> { return vec2(a * b, multiply_high(a, b)); }

fn u64_mul(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return whole_product(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x); }

fn shifted_up(a: vec2<u32>, count: u32) -> vec2<u32> {
  let rest = count % 32u;
  let near = vec2(a.x << rest, (a.y << rest) | ((a.x >> 1u) >> (31u - rest)));
  return select(select(near, vec2(0u, near.x), count >= 32u), vec2(0u), count >= 64u);
}

fn shifted_down(a: vec2<u32>, count: u32) -> vec2<u32> {
  let rest = count % 32u;
  let near = vec2((a.x >> rest) | ((a.y << 1u) << (31u - rest)), a.y >> rest);
  return select(select(near, vec2(near.y, 0u), count >= 32u), vec2(0u), count >= 64u);
}

fn u64_shift_left(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return shifted_up(a, select(b.x, 64u, b.y != 0u)); }

fn u64_shift_right(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return shifted_down(a, select(b.x, 64u, b.y != 0u)); }

fn i64_shift_right(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let flip = vec2(0u - (a.y >> 31u));
  return u64_shift_right(a ^ flip, b) ^ flip;
}

fn u64_less(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(u32(is_below(a, b)), 0u); }

fn i64_less(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return u64_less(a ^ vec2(0u, 0x80000000u), b ^ vec2(0u, 0x80000000u)); }

// Negated if the top bit of `sign` is set.
fn negated_by(a: vec2<u32>, sign: u32) -> vec2<u32> { return select(a, u64_sub(vec2(0u), a), sign >= 0x80000000u); }

fn u64_div(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if (is_none(b)) { return b; }
  if ((a.y | b.y) == 0u) { return vec2(a.x / b.x, 0u); }
  var rest = a;
  var quotient = vec2(0u);
  for (var shift = i32(leading_zeros(b)) - i32(leading_zeros(a)); shift >= 0; shift--) {
    let part = shifted_up(b, u32(shift));
    quotient = shifted_up(quotient, 1u);
    if (!is_below(rest, part)) { rest = u64_sub(rest, part); quotient.x |= 1u; }
  }
  return quotient;
}

fn i64_div(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return negated_by(u64_div(negated_by(a, a.y), negated_by(b, b.y)), a.y ^ b.y); }

fn u64_pow(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  var total = vec2(1u, 0u);
  var factor = a;
  for (var bits = b; !is_none(bits); bits = shifted_down(bits, 1u)) {
    if ((bits.x & 1u) != 0u) { total = u64_mul(total, factor); }
    factor = u64_mul(factor, factor);
  }
  return total;
}

fn leading_zeros(a: vec2<u32>) -> u32 { return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u); }

// The lowest bit tells whether any that were shifted out were set, which is all that rounding needs of them.
fn shifted_sticky(a: vec2<u32>, count: u32) -> vec2<u32> {
  let kept = shifted_down(a, count);
  return kept | vec2(u32(any(shifted_up(kept, count) != a)), 0u);
}

fn magnitude(a: vec2<u32>) -> vec2<u32> { return a & vec2(0xffffffffu, 0x7fffffffu); }

fn is_wide_nan(a: vec2<u32>) -> bool { return is_below(vec2(0u, 0x7ff00000u), magnitude(a)); }

fn is_wide_finite(a: vec2<u32>) -> bool { return magnitude(a).y < 0x7ff00000u; }

fn wide_nan() -> vec2<u32> { return vec2(0u, 0x7ff80000u); }

fn wide_infinity(sign: u32) -> vec2<u32> { return vec2(0u, 0x7ff00000u | (sign & 0x80000000u)); }

// A size as digits * 2^power. Unless it is zero, bit 62 is the highest that is set.
struct Unpacked { digits: vec2<u32>, power: i32 }
fn unpacked(a: vec2<u32>) -> Unpacked {
  let field = (a.y >> 20u) & 0x7ffu;
  let digits = vec2(a.x, (a.y & 0xfffffu) | (min(field, 1u) << 20u));
  let shift = leading_zeros(digits) - 1u;
  return Unpacked(shifted_up(digits, shift), i32(max(field, 1u)) - 1075 - i32(shift));
}

// The float nearest to digits * 2^power, with the top bit of `sign`.
fn nearest_wide(digits: vec2<u32>, power: i32, sign: u32) -> vec2<u32> {
  if (is_none(digits)) { return vec2(0u, sign & 0x80000000u); }
  let field = power + 1086 - i32(leading_zeros(digits));
  if (field >= 2047) { return wide_infinity(sign); }
  let aligned = shifted_sticky(shifted_up(digits, leading_zeros(digits)), u32(max(1 - field, 0)));
  let kept = shifted_down(aligned, 11u);
  let up = u32((aligned.x & 0x7ffu) + (kept.x & 1u) > 0x400u);
  return u64_add(kept, vec2(up, u32(max(field, 1) - 1) << 20u)) | vec2(0u, sign & 0x80000000u);
}

fn f64_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let swap = is_below(magnitude(a), magnitude(b));
  let large = select(a, b, swap);
  let small = select(b, a, swap);
  let opposed = (a.y ^ b.y) >= 0x80000000u;
  if (!is_wide_finite(large)) { return select(large, wide_nan(), opposed && !is_wide_finite(small)); }
  let x = unpacked(large);
  let y = unpacked(small);
  let aligned = shifted_sticky(y.digits, u32(x.power - y.power));
  let digits = select(u64_add(x.digits, aligned), u64_sub(x.digits, aligned), opposed);
  return nearest_wide(digits, x.power, select(large.y, a.y & b.y, is_none(digits)));
}

fn f64_mul(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if (!is_wide_finite(a) || !is_wide_finite(b)) {
    let has_none = is_wide_nan(a) || is_wide_nan(b) || is_none(magnitude(a)) || is_none(magnitude(b));
    return select(wide_infinity(a.y ^ b.y), wide_nan(), has_none);
  }
  let x = unpacked(a);
  let y = unpacked(b);
  let lowest = whole_product(x.digits.x, y.digits.x);
  let crossed = u64_add(whole_product(x.digits.x, y.digits.y), whole_product(x.digits.y, y.digits.x));
  let middle = u64_add(crossed, vec2(lowest.y, 0u));
  let digits = u64_add(whole_product(x.digits.y, y.digits.y), vec2(middle.y, 0u));
  return nearest_wide(digits | vec2(min(lowest.x | middle.x, 1u), 0u), x.power + y.power + 64, a.y ^ b.y);
}

fn f64_div(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if (is_wide_nan(a) || is_wide_nan(b)) { return wide_nan(); }
  if (!is_wide_finite(b)) { return select(wide_nan(), vec2(0u, (a.y ^ b.y) & 0x80000000u), is_wide_finite(a)); }
  if (!is_wide_finite(a) || is_none(magnitude(b))) { return select(wide_infinity(a.y ^ b.y), wide_nan(), is_none(magnitude(a))); }
  let x = unpacked(a);
  let y = unpacked(b);
  var rest = x.digits;
  var digits = vec2(0u);
  for (var bit = 0; bit < 58; bit++) {
    digits = shifted_up(digits, 1u);
    if (!is_below(rest, y.digits)) { rest = u64_sub(rest, y.digits); digits.x |= 1u; }
    rest = shifted_up(rest, 1u);
  }
  return nearest_wide(digits | vec2(u32(!is_none(rest)), 0u), x.power - y.power - 57, a.y ^ b.y);
}

fn f64_rem(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if (!is_wide_finite(a) || is_wide_nan(b) || is_none(magnitude(b))) { return wide_nan(); }
  if (is_below(magnitude(a), magnitude(b))) { return a; }
  let x = unpacked(a);
  let y = unpacked(b);
  var rest = x.digits;
  for (var power = x.power; power >= y.power; power--) {
    if (!is_below(rest, y.digits)) { rest = u64_sub(rest, y.digits); }
    rest = shifted_up(rest, 1u);
  }
  return nearest_wide(rest, y.power - 1, a.y);
}

fn f64_sqrt(a: vec2<u32>) -> vec2<u32> {
  if (is_none(magnitude(a))) { return a; }
  if (a.y >= 0x80000000u) { return wide_nan(); }
  if (!is_wide_finite(a)) { return a; }
  let x = unpacked(a);
  var digits = shifted_up(x.digits, u32(x.power & 1));
  var rest = vec2(0u);
  var root = vec2(0u);
  for (var bit = 0; bit < 58; bit++) {
    rest = shifted_up(rest, 2u) | vec2(digits.y >> 30u, 0u);
    digits = shifted_up(digits, 2u);
    let trial = shifted_up(root, 2u) | vec2(1u, 0u);
    root = shifted_up(root, 1u);
    if (!is_below(rest, trial)) { rest = u64_sub(rest, trial); root.x |= 1u; }
  }
  return nearest_wide(root | vec2(u32(!is_none(rest)), 0u), (x.power >> 1u) - 26, 0u);
}

fn f64_less(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  if (is_wide_nan(a) || is_wide_nan(b)) { return vec2(0u); }
  return i64_less(negated_by(magnitude(a), a.y), negated_by(magnitude(b), b.y));
}

fn f64_from_u64(a: vec2<u32>) -> vec2<u32> { return nearest_wide(a, 0, 0u); }

fn f64_from_i64(a: vec2<u32>) -> vec2<u32> { return nearest_wide(negated_by(a, a.y), 0, a.y); }

fn f64_to_i64(a: vec2<u32>) -> vec2<u32> {
  let x = unpacked(a);
  return negated_by(select(shifted_up(x.digits, u32(x.power)), shifted_down(x.digits, u32(-x.power)), x.power < 0), a.y);
}

// A float32 is the low word.
fn f64_from_f32(a: vec2<u32>) -> vec2<u32> {
  let field = (a.x >> 23u) & 0xffu;
  if (field == 0xffu) { return select(wide_nan(), wide_infinity(a.x), (a.x & 0x7fffffu) == 0u); }
  return nearest_wide(vec2((a.x & 0x7fffffu) | (min(field, 1u) << 23u), 0u), i32(max(field, 1u)) - 150, a.x);
}

fn f64_to_f32(a: vec2<u32>) -> vec2<u32> {
  if (is_wide_nan(a)) { return vec2(hidden(0x7fc00000u), 0u); }
  let x = unpacked(a);
  let field = x.power + 189;
  let aligned = shifted_sticky(x.digits, 31u + u32(max(1 - field, 0))).x;
  let up = u32((aligned & 0xffu) + ((aligned >> 8u) & 1u) > 0x80u);
  let size = select((aligned >> 8u) + up + (u32(max(field, 1) - 1) << 23u), hidden(0x7f800000u), field >= 255);
  return vec2(size | (a.y & 0x80000000u), 0u);
}
