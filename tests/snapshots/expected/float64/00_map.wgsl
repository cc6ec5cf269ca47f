// One thread computes one element of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 8u) { write_out(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(i: u32) {
  var t0 = u32();
  if (0u < (i % 2u)) {
    let t1 = i / 2u;
    let t2 = t1 * 2u;
    let t3 = load_in0(t2);
    let t4 = t1 * 2u + 1u;
    let t5 = load_in0(t4);
    let t6 = load_in1(t2);
    let t7 = load_in1(t4);
    let t8 = t7 ^ 2147483648u;
    t0 = f64_add(vec2(t3, t5), vec2(t6, t8)).y;
  }
  else {
    let t9 = i / 2u;
    let t10 = t9 * 2u;
    let t11 = load_in0(t10);
    let t12 = t9 * 2u + 1u;
    let t13 = load_in0(t12);
    let t14 = load_in1(t10);
    let t15 = load_in1(t12);
    let t16 = t15 ^ 2147483648u;
    t0 = f64_add(vec2(t11, t13), vec2(t14, t16)).x;
  }
  store_out0(i, t0);
}

@group(0) @binding(0) var<storage, read> in0: array<u32>;
@group(0) @binding(1) var<storage, read> in1: array<u32>;
@group(0) @binding(2) var<storage, read_write> out0: array<u32>;
fn load_in0(i: u32) -> u32 { return in0[i]; }
fn load_in1(i: u32) -> u32 { return in1[i]; }
fn store_out0(i: u32, value: u32) { out0[i] = value; }

fn u64_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a + b + vec2(0u, u32(a.x + b.x < a.x)); }

fn u64_sub(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a - b - vec2(0u, u32(a.x < b.x)); }

fn is_below(a: vec2<u32>, b: vec2<u32>) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }

fn is_none(a: vec2<u32>) -> bool { return (a.x | a.y) == 0u; }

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

fn leading_zeros(a: vec2<u32>) -> u32 { return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u); }

// The lowest bit tells whether any that were shifted out were set, which is all that rounding needs of them.
fn shifted_sticky(a: vec2<u32>, count: u32) -> vec2<u32> {
  let kept = shifted_down(a, count);
  return kept | vec2(u32(any(shifted_up(kept, count) != a)), 0u);
}

fn magnitude(a: vec2<u32>) -> vec2<u32> { return a & vec2(0xffffffffu, 0x7fffffffu); }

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
