// The largest logit of a chunk after Gumbel noise, among those from the floor up. Ties at the floor are all kept.
@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let index = workgroup_index(group, groups);
  if (index >= 1u) { return; }
  let row = index / 1u;
  let chunk = index % 1u;
  let first = chunk * 1024u + thread * 4u;
  let tokens = first + vec4(0u, 1u, 2u, 3u);
  let k4 = min(first / 4u, 26u - 1u);

  let x = select(vec4(NONE), adjusted[row * 26u + k4], first < 101u);
  let summary = of_rows[row];
var least = 0u;
  if ((sizes.s0 != 0u)) { least = after_round(row, thread, select(3u, 7u, (sizes.s1 != 0u))).x; }
  let stream = mixed(mixed(mixed(read_seed()) + sizes.s2) + row);
  var best = vec2(NONE, 0.0);
  for (var i = 0u; i < 4u; i++) {
    let logit = scaled(x[i], summary.x, sizes.s3);
    let is_likely = x[i] == summary.x || exp(logit) >= sizes.s4;
    if (can_be_drawn(x[i]) && ordered(x[i]) >= least && is_likely) {
      best = better(best, vec2(logit + gumbel(stream, tokens[i]), f32(tokens[i])));
    }
  }
  let winner = together(thread, best, false);
  if (thread == 0u) { of_chunks[index] = vec4(winner, 0.0, 0.0); }
}

// MurmurHash3's finaliser.
fn mixed(value: u32) -> u32 {
  var bits = (value ^ (value >> 16u)) * 0x85ebca6bu;
  bits = (bits ^ (bits >> 13u)) * 0xc2b2ae35u;
  return bits ^ (bits >> 16u);
}

// The winners come from the smallest draws, which `log_one_plus` keeps exact.
fn gumbel(stream: u32, k: u32) -> f32 {
  let draw = min((f32(mixed(stream ^ mixed(k + 0x9e3779b9u))) + 0.5) * 0x1p-32f, 0x1.fffffep-1f);
  return -log(-log_one_plus(-draw));
}

var<workgroup> bin_sums: array<u32, 272>;
var<workgroup> narrowed: vec2<u32>;

fn digit_shift(number: u32) -> u32 { return 24u - number % 4u * 8u; }
fn round_start(row: u32, number: u32) -> u32 { return row * 774u + number % 3u * 258u; }

// The digits of the floor that are known after a round, and the weight still wanted among the logits that have them.
fn after_round(row: u32, thread: u32, number: u32) -> vec2<u32> {
  let start = round_start(row, number);
  let found = atomicLoad(&search[start + 256u]);
  var wanted = atomicLoad(&search[start + 257u]);
  let own = atomicLoad(&search[start + thread]);
  bin_sums[thread] = own;
  if (thread == 0u) { narrowed = vec2(found, 0xffffffffu); } // where there are fewer tokens than wanted
  workgroupBarrier();
  if (thread < 16u) {
    var part = 0u;
    for (var i = 0u; i < 16u; i++) { part += bin_sums[thread * 16u + i]; }
    bin_sums[256u + thread] = part;
  }
  workgroupBarrier();
  var above = 0u;
  var total = 0u;
  for (var i = 0u; i < 16u; i++) {
    total += bin_sums[256u + i];
    above += select(0u, bin_sums[256u + i], i > thread / 16u) + select(0u, bin_sums[thread / 16u * 16u + i], i > thread % 16u);
  }
  if (number == 4u) { wanted = clamp(u32(ceil(f32(total) * sizes.s5)), 1u, max(total, 1u)); }
  if (above < wanted && above + own >= wanted) { narrowed = vec2(found | (thread << digit_shift(number)), wanted - above); }
  workgroupBarrier();
  return narrowed;
}

const NONE = -0x1.fffffep+127f; // no logit is this low
var<workgroup> joined: array<vec2<f32>, 272>;

// Of two (value, token) pairs, the one with the larger value, or else the earlier token.
fn better(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> {
  return select(a, b, b.x > a.x || (b.x == a.x && b.y < a.y));
}

fn join(a: vec2<f32>, b: vec2<f32>, adds: bool) -> vec2<f32> {
  if (adds) { return a + b; }
  return better(a, b);
}

// Gives every thread the sum of all their values, or else the best of their pairs.
fn together(thread: u32, value: vec2<f32>, adds: bool) -> vec2<f32> {
  joined[thread] = value;
  workgroupBarrier();
  if (thread < 16u) {
    var part = value;
    for (var other = 16u; other < 256u; other += 16u) { part = join(part, joined[thread + other], adds); }
    joined[256u + thread] = part;
  }
  workgroupBarrier();
  var total = joined[256];
  for (var other = 257u; other < 272u; other++) { total = join(total, joined[other], adds); }
  return total;
}

// An integer that sorts as the float does.
fn ordered(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(bits | 0x80000000u, ~bits, x < 0.0);
}

fn can_be_drawn(x: f32) -> bool { return ordered(x) > 0x00800000u; }

// (x - peak) / temperature, kept finite.
fn scaled(x: f32, peak: f32, temperature: f32) -> f32 {
  return max(max(x - peak, -1e30) / max(temperature, 1e-30), -1e30);
}

// The weight of a logit beside the peak: at temperature 1, and at the chosen one.
fn weights(x: f32, peak: f32) -> vec2<f32> {
  let both = exp(vec2(scaled(x, peak, 1.0), scaled(x, peak, sizes.s3)));
  return select(vec2(0.0), both, can_be_drawn(x));
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return sizes.first_group + group.y * groups.x + group.x; }

fn read_seed() -> u32 {
  let t0 = load_in3(0u);
  return t0;
}

@group(0) @binding(0) var<storage, read> in3: array<u32>;
@group(0) @binding(1) var<storage, read> adjusted: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> of_rows: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> of_chunks: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read_write> search: array<atomic<u32>>;
struct Sizes {
  s0: u32,
  s1: u32,
  s2: u32,
  s3: f32,
  s4: f32,
  s5: f32,
  first_group: u32,
}
@group(0) @binding(5) var<uniform> sizes: Sizes;
fn load_in3(i: u32) -> u32 { return in3[i]; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// For infinities and NaN. Under fast math, a driver that saw one would drop the select or the maximum that takes it.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

// WGSL's min and max may drop a NaN, and drivers turn a float comparison and a select into them.
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }

// WGSL defines logarithms only above zero. SwiftShader gives -88 at zero, and ignores the sign.
fn in_domain_of_log(result: f32, x: f32) -> f32 {
  let outside = select(from_bits(0x7fc00000u), from_bits(0xff800000u), x == 0.0);
  return or_nan(select(result, outside, x <= 0.0), x);
}

fn logarithm(x: f32) -> f32 { return in_domain_of_log(log(x), x); }

fn log_one_plus(x: f32) -> f32 {
  let t = x / (2.0 + x);
  let s = t * t;
  return select(logarithm(1.0 + x), 2.0 * t * (1.0 + s * (0.33333334 + s * (0.2 + s * 0.14285715))), abs(x) < 0.25);
}
