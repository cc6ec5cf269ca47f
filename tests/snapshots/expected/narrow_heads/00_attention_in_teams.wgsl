// A team of 4 threads keeps 4 queries and their sums in registers, each thread every 4th vector of them all, so
// what it reads of a key serves 4 queries. Its slot j is for the query of `member ^ j`: the parts of a
// score then meet, and a weight spreads, by one shuffle a slot. A thread does the softmax of its own query, in slot 0.
var<workgroup> keys: array<array<array<array<vec4<f32>, 4>, 1>, 4>, 4>;
var<workgroup> values: array<array<array<array<vec4<f32>, 4>, 1>, 4>, 4>;

fn work(thread: u32, group: vec3<u32>, groups: vec3<u32>, subgroup_invocation_id: u32) {
  let index = workgroup_index(group, groups);
  let split = index % 2u;
  let first_query = index / 2u % 32u * 128u;
  let head = index / 64u % 8u;
  let batch = index / 512u;
  if (batch >= 1u) { return; }
  let key_head = head / 1u;
  let last_query = 4096u - 1u;
  let visible = 4096u;
  let share = (visible + 31u) / 32u * 16u;
  let first_key = split * share;
  let end_key = min(first_key + share, visible);

  let member = subgroup_invocation_id % 4u;
  let query = min(first_query + thread, last_query);
  let query0 = first_query + thread;
  let query1 = first_query + subgroupShuffleXor(thread, 1u);
  let query2 = first_query + subgroupShuffleXor(thread, 2u);
  let query3 = first_query + subgroupShuffleXor(thread, 3u);
  let q0_0 = fetch_q(batch, head, min(query0, last_query), 0u + member);
 var sum0_0 = vec4(0.0);
  let q1_0 = fetch_q(batch, head, min(query1, last_query), 0u + member);
 var sum1_0 = vec4(0.0);
  let q2_0 = fetch_q(batch, head, min(query2, last_query), 0u + member);
 var sum2_0 = vec4(0.0);
  let q3_0 = fetch_q(batch, head, min(query3, last_query), 0u + member);
 var sum3_0 = vec4(0.0);
  var total = 0.0;
  var peak = LOWEST;
  for (var start = first_key; start < end_key; start += 16u) {
    let k0 = fetch_k(batch, key_head, min(start + (thread + 0u) / 4u, end_key - 1u), (thread + 0u) % 4u);
    let v0 = fetch_v(batch, key_head, min(start + (thread + 0u) / 4u, end_key - 1u), (thread + 0u) % 4u);
    workgroupBarrier();
    { let i = thread + 0u; if (i < 64u) { keys[i / 16u][i / 4u % 4u][i / 4u % 1u][i % 4u] = k0; } }
    { let i = thread + 0u; if (i < 64u) { values[i / 16u][i / 4u % 4u][i / 4u % 1u][i % 4u] = v0; } }
    workgroupBarrier();
    for (var turn = 0u; turn < 4u; turn++) {
      var highest = peak;
 var part0_0 = 0.0; var part0_1 = 0.0; var part0_2 = 0.0; var part0_3 = 0.0;
      { let k = keys[turn][0][0][member]; part0_0 = add_dot(part0_0, q0_0, k); part0_1 = add_dot(part0_1, q1_0, k); part0_2 = add_dot(part0_2, q2_0, k); part0_3 = add_dot(part0_3, q3_0, k); }
 var part1_0 = 0.0; var part1_1 = 0.0; var part1_2 = 0.0; var part1_3 = 0.0;
      { let k = keys[turn][1][0][member]; part1_0 = add_dot(part1_0, q0_0, k); part1_1 = add_dot(part1_1, q1_0, k); part1_2 = add_dot(part1_2, q2_0, k); part1_3 = add_dot(part1_3, q3_0, k); }
 var part2_0 = 0.0; var part2_1 = 0.0; var part2_2 = 0.0; var part2_3 = 0.0;
      { let k = keys[turn][2][0][member]; part2_0 = add_dot(part2_0, q0_0, k); part2_1 = add_dot(part2_1, q1_0, k); part2_2 = add_dot(part2_2, q2_0, k); part2_3 = add_dot(part2_3, q3_0, k); }
 var part3_0 = 0.0; var part3_1 = 0.0; var part3_2 = 0.0; var part3_3 = 0.0;
      { let k = keys[turn][3][0][member]; part3_0 = add_dot(part3_0, q0_0, k); part3_1 = add_dot(part3_1, q1_0, k); part3_2 = add_dot(part3_2, q2_0, k); part3_3 = add_dot(part3_3, q3_0, k); }
      let s0 = score(part0_0 + subgroupShuffleXor(part0_1, 1u) + subgroupShuffleXor(part0_2, 2u) + subgroupShuffleXor(part0_3, 3u), batch, head, query, start + turn * 4u + 0u);
      highest = max(highest, s0);
      let s1 = score(part1_0 + subgroupShuffleXor(part1_1, 1u) + subgroupShuffleXor(part1_2, 2u) + subgroupShuffleXor(part1_3, 3u), batch, head, query, start + turn * 4u + 1u);
      highest = max(highest, s1);
      let s2 = score(part2_0 + subgroupShuffleXor(part2_1, 1u) + subgroupShuffleXor(part2_2, 2u) + subgroupShuffleXor(part2_3, 3u), batch, head, query, start + turn * 4u + 2u);
      highest = max(highest, s2);
      let s3 = score(part3_0 + subgroupShuffleXor(part3_1, 1u) + subgroupShuffleXor(part3_2, 2u) + subgroupShuffleXor(part3_3, 3u), batch, head, query, start + turn * 4u + 3u);
      highest = max(highest, s3);
      let rises = highest > peak + 8.0; // weights up to e^8 do no harm, and rescaling becomes rare
      let drop = select(0.0, peak - highest, rises);
      peak = select(peak, highest, rises);
      let drop0 = drop;
      let drop1 = subgroupShuffleXor(drop, 1u);
      let drop2 = subgroupShuffleXor(drop, 2u);
      let drop3 = subgroupShuffleXor(drop, 3u);
      if (drop0 + drop1 + drop2 + drop3 < 0.0) {
        let fade0 = exp(drop0); sum0_0 *= fade0;
        let fade1 = exp(drop1); sum1_0 *= fade1;
        let fade2 = exp(drop2); sum2_0 *= fade2;
        let fade3 = exp(drop3); sum3_0 *= fade3;
        total *= fade0;
      }
      let p0 = exp(s0 - peak);
      total += p0;
 let p0_0 = p0; let p0_1 = subgroupShuffleXor(p0, 1u); let p0_2 = subgroupShuffleXor(p0, 2u); let p0_3 = subgroupShuffleXor(p0, 3u);
      let p1 = exp(s1 - peak);
      total += p1;
 let p1_0 = p1; let p1_1 = subgroupShuffleXor(p1, 1u); let p1_2 = subgroupShuffleXor(p1, 2u); let p1_3 = subgroupShuffleXor(p1, 3u);
      let p2 = exp(s2 - peak);
      total += p2;
 let p2_0 = p2; let p2_1 = subgroupShuffleXor(p2, 1u); let p2_2 = subgroupShuffleXor(p2, 2u); let p2_3 = subgroupShuffleXor(p2, 3u);
      let p3 = exp(s3 - peak);
      total += p3;
 let p3_0 = p3; let p3_1 = subgroupShuffleXor(p3, 1u); let p3_2 = subgroupShuffleXor(p3, 2u); let p3_3 = subgroupShuffleXor(p3, 3u);
      { let v = values[turn][0][0][member]; sum0_0 = fma(vec4(p0_0), v, sum0_0); sum1_0 = fma(vec4(p0_1), v, sum1_0); sum2_0 = fma(vec4(p0_2), v, sum2_0); sum3_0 = fma(vec4(p0_3), v, sum3_0); }
      { let v = values[turn][1][0][member]; sum0_0 = fma(vec4(p1_0), v, sum0_0); sum1_0 = fma(vec4(p1_1), v, sum1_0); sum2_0 = fma(vec4(p1_2), v, sum2_0); sum3_0 = fma(vec4(p1_3), v, sum3_0); }
      { let v = values[turn][2][0][member]; sum0_0 = fma(vec4(p2_0), v, sum0_0); sum1_0 = fma(vec4(p2_1), v, sum1_0); sum2_0 = fma(vec4(p2_2), v, sum2_0); sum3_0 = fma(vec4(p2_3), v, sum3_0); }
      { let v = values[turn][3][0][member]; sum0_0 = fma(vec4(p3_0), v, sum0_0); sum1_0 = fma(vec4(p3_1), v, sum1_0); sum2_0 = fma(vec4(p3_2), v, sum2_0); sum3_0 = fma(vec4(p3_3), v, sum3_0); }
    }
  }
  let softmax0 = vec2(total, peak);
  let softmax1 = subgroupShuffleXor(vec2(total, peak), 1u);
  let softmax2 = subgroupShuffleXor(vec2(total, peak), 2u);
  let softmax3 = subgroupShuffleXor(vec2(total, peak), 3u);
  let present = subgroupBallot(true)[subgroup_invocation_id / 32u] >> (subgroup_invocation_id % 32u - member);
  if ((present & 15u) != 15u) {
    attend_alone(batch, head, key_head, first_query + thread, split, first_key, end_key);
    return;
  }
  finish(batch, head, query0, split, 0u + member, sum0_0, softmax0.x, softmax0.y);
  finish(batch, head, query1, split, 0u + member, sum1_0, softmax1.x, softmax1.y);
  finish(batch, head, query2, split, 0u + member, sum2_0, softmax2.x, softmax2.y);
  finish(batch, head, query3, split, 0u + member, sum3_0, softmax3.x, softmax3.y);
}

// A subgroup need not be full. A thread whose team lacks a member has only helped with the tiles, and starts again.
fn attend_alone(batch: u32, head: u32, key_head: u32, own_query: u32, split: u32, first_key: u32, end_key: u32) {
  let query = min(own_query, 4096u - 1u);
  for (var c4 = 0u; c4 < 4u; c4++) {
    var sum = vec4(0.0);
    var total = 0.0;
    var peak = LOWEST;
    for (var key = first_key; key < end_key; key++) {
      var product = 0.0;
      for (var d4 = 0u; d4 < 4u; d4++) {
        product = add_dot(product, fetch_q(batch, head, query, d4), fetch_k(batch, key_head, key, d4));
      }
      let s = score(product, batch, head, query, key);
      let highest = max(peak, s);
      let fade = exp(peak - highest);
      let p = exp(s - highest);
      sum = sum * fade + p * fetch_v(batch, key_head, key, c4);
      total = total * fade + p;
      peak = highest;
    }
    finish(batch, head, own_query, split, c4, sum, total, peak);
  }
}

fn fetch_q(batch: u32, head: u32, row: u32, d4: u32) -> vec4<f32> {
  return read_q_d4(batch, head, row, d4);
}

fn fetch_k(batch: u32, head: u32, row: u32, d4: u32) -> vec4<f32> {
  return read_k_d4(batch, head, row, d4);
}

fn fetch_v(batch: u32, head: u32, row: u32, d4: u32) -> vec4<f32> {
  return read_v_d4(batch, head, row, d4);
}

// The running maximum starts finite, so that a key that is masked with minus infinity weighs zero and not NaN.
const LOWEST = -0x1.fffffep+127f;

// From a dot product to a score. `query` is in range, but `key` may not be.
fn score(product: f32, batch: u32, head: u32, query: u32, key: u32) -> f32 {
  var value = product * 0.25f;
  return value;
}

// Hands over four channels of a query's weighted sum, with the sum of the weights and the score they are relative to.
fn finish(batch: u32, head: u32, query: u32, split: u32, c4: u32, sum: vec4<f32>, total: f32, peak: f32) {
  if (query >= 4096u || c4 >= 4u) { return; }
  let row = (((batch * 4096u + query) * 8u + head) * 2u + split) * 5u;
  partial[row + c4] = sum;
  if (c4 == 0u) { partial[row + 4u] = vec4(total, peak, 0.0, 0.0); }
}

@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
  @builtin(subgroup_invocation_id) subgroup_invocation_id: u32,
) {
  work(thread, group, groups, subgroup_invocation_id);
  var turns = 0u;
  while (turns < groups.z + 2u) { turns++; }
  if (turns < 3u) { report_fault(4294967295u); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return sizes.first_group + group.y * groups.x + group.x; }

fn read_q_d4(batch: u32, head: u32, query: u32, d4: u32) -> vec4<f32> {
  let t0 = load_in0_x4(head * 16384u + query * 4u + d4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_k_d4(batch: u32, head: u32, key: u32, d4: u32) -> vec4<f32> {
  let t0 = load_in1_x4(head * 16384u + key * 4u + d4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_v_d4(batch: u32, head: u32, key: u32, d4: u32) -> vec4<f32> {
  let t0 = load_in2_x4(head * 16384u + key * 4u + d4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> in2: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> partial: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read_write> status: atomic<u32>;
struct Sizes {
  s0: u32,
  first_group: u32,
}
@group(0) @binding(5) var<uniform> sizes: Sizes;
fn load_in0_x4(i: u32) -> vec4<f32> { return in0[i]; }
fn load_in1_x4(i: u32) -> vec4<f32> { return in1[i]; }
fn load_in2_x4(i: u32) -> vec4<f32> { return in2[i]; }
fn report_fault(number: u32) { if (atomicLoad(&status) == 0u) { atomicStore(&status, sizes.s0 + number); } }

fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }
