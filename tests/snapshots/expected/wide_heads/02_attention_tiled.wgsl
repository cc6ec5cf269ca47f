// Two register-tiled products for each tile of 64 queries by 32 keys. A thread owns 8 queries, with
// 4 of the keys in the first product and every 8th vector of channels in the second.
// `shared_tile` holds slices of Q and K along the depth, then the weights and slices of V along the keys.
var<workgroup> shared_tile: array<vec4<f32>, 800>;
var<workgroup> exchange: array<vec4<f32>, 128>; // among the threads that share queries

fn work(thread: u32, group: vec3<u32>, groups: vec3<u32>) {
  let index = workgroup_index(group, groups);
  let split = index % 8u;
  let first_query = index / 8u % 24u * 64u;
  let head = index / 192u % 6u;
  let batch = index / 1152u;
  if (batch >= 1u) { return; }
  let key_head = head / 1u;
  let last_query = 1500u - 1u;
  let visible = 1500u;
  let share = (visible + 255u) / 256u * 32u;
  let first_key = split * share;
  let end_key = min(first_key + share, visible);

  let column = thread % 8u;
  let quad = thread / 8u * 2u;
  var peak0 = vec4(LOWEST);
  var total0 = vec4(0.0);
 var sum0_0_0 = vec4(0.0); var sum0_0_1 = vec4(0.0);
 var sum0_1_0 = vec4(0.0); var sum0_1_1 = vec4(0.0);
 var sum0_2_0 = vec4(0.0); var sum0_2_1 = vec4(0.0);
 var sum0_3_0 = vec4(0.0); var sum0_3_1 = vec4(0.0);
  var peak1 = vec4(LOWEST);
  var total1 = vec4(0.0);
 var sum1_0_0 = vec4(0.0); var sum1_0_1 = vec4(0.0);
 var sum1_1_0 = vec4(0.0); var sum1_1_1 = vec4(0.0);
 var sum1_2_0 = vec4(0.0); var sum1_2_1 = vec4(0.0);
 var sum1_3_0 = vec4(0.0); var sum1_3_1 = vec4(0.0);
  for (var start = first_key; start < end_key; start += 32u) {
 var s0_0 = vec4(0.0); var s0_1 = vec4(0.0); var s0_2 = vec4(0.0); var s0_3 = vec4(0.0);
 var s1_0 = vec4(0.0); var s1_1 = vec4(0.0); var s1_2 = vec4(0.0); var s1_3 = vec4(0.0);
    for (var d4 = 0u; d4 < 16u; d4 += 8u) {
      let next_q0 = read_q_d4(batch, head, min(first_query + (thread + 0u) / 8u, last_query), d4 + (thread + 0u) % 8u);
      let next_q64 = read_q_d4(batch, head, min(first_query + (thread + 64u) / 8u, last_query), d4 + (thread + 64u) % 8u);
      let next_q128 = read_q_d4(batch, head, min(first_query + (thread + 128u) / 8u, last_query), d4 + (thread + 128u) % 8u);
      let next_q192 = read_q_d4(batch, head, min(first_query + (thread + 192u) / 8u, last_query), d4 + (thread + 192u) % 8u);
      let next_q256 = read_q_d4(batch, head, min(first_query + (thread + 256u) / 8u, last_query), d4 + (thread + 256u) % 8u);
      let next_q320 = read_q_d4(batch, head, min(first_query + (thread + 320u) / 8u, last_query), d4 + (thread + 320u) % 8u);
      let next_q384 = read_q_d4(batch, head, min(first_query + (thread + 384u) / 8u, last_query), d4 + (thread + 384u) % 8u);
      let next_q448 = read_q_d4(batch, head, min(first_query + (thread + 448u) / 8u, last_query), d4 + (thread + 448u) % 8u);
      let next_k0 = read_k_d4(batch, key_head, min(start + (thread + 0u) / 8u, end_key - 1u), d4 + (thread + 0u) % 8u);
      let next_k64 = read_k_d4(batch, key_head, min(start + (thread + 64u) / 8u, end_key - 1u), d4 + (thread + 64u) % 8u);
      let next_k128 = read_k_d4(batch, key_head, min(start + (thread + 128u) / 8u, end_key - 1u), d4 + (thread + 128u) % 8u);
      let next_k192 = read_k_d4(batch, key_head, min(start + (thread + 192u) / 8u, end_key - 1u), d4 + (thread + 192u) % 8u);
      workgroupBarrier();
      { let i = thread + 0u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q0; } }
      { let i = thread + 64u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q64; } }
      { let i = thread + 128u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q128; } }
      { let i = thread + 192u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q192; } }
      { let i = thread + 256u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q256; } }
      { let i = thread + 320u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q320; } }
      { let i = thread + 384u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q384; } }
      { let i = thread + 448u; { shared_tile[i % 8u * 65u + i / 8u % 8u * 8u + i / 64u] = next_q448; } }
      { let i = thread + 0u; { shared_tile[520u + i % 8u * 33u + i / 8u] = next_k0; } }
      { let i = thread + 64u; { shared_tile[520u + i % 8u * 33u + i / 8u] = next_k64; } }
      { let i = thread + 128u; { shared_tile[520u + i % 8u * 33u + i / 8u] = next_k128; } }
      { let i = thread + 192u; { shared_tile[520u + i % 8u * 33u + i / 8u] = next_k192; } }
      workgroupBarrier();
      for (var slice = 0u; slice < 8u; slice += 1u) {
      {
 let k0 = shared_tile[520u + slice * 33u + column]; let k1 = shared_tile[528u + slice * 33u + column]; let k2 = shared_tile[536u + slice * 33u + column]; let k3 = shared_tile[544u + slice * 33u + column];
        { let q = shared_tile[0u + slice * 65u + thread / 8u]; s0_0.x = add_dot(s0_0.x, q, k0); s0_1.x = add_dot(s0_1.x, q, k1); s0_2.x = add_dot(s0_2.x, q, k2); s0_3.x = add_dot(s0_3.x, q, k3); }
        { let q = shared_tile[8u + slice * 65u + thread / 8u]; s0_0.y = add_dot(s0_0.y, q, k0); s0_1.y = add_dot(s0_1.y, q, k1); s0_2.y = add_dot(s0_2.y, q, k2); s0_3.y = add_dot(s0_3.y, q, k3); }
        { let q = shared_tile[16u + slice * 65u + thread / 8u]; s0_0.z = add_dot(s0_0.z, q, k0); s0_1.z = add_dot(s0_1.z, q, k1); s0_2.z = add_dot(s0_2.z, q, k2); s0_3.z = add_dot(s0_3.z, q, k3); }
        { let q = shared_tile[24u + slice * 65u + thread / 8u]; s0_0.w = add_dot(s0_0.w, q, k0); s0_1.w = add_dot(s0_1.w, q, k1); s0_2.w = add_dot(s0_2.w, q, k2); s0_3.w = add_dot(s0_3.w, q, k3); }
        { let q = shared_tile[32u + slice * 65u + thread / 8u]; s1_0.x = add_dot(s1_0.x, q, k0); s1_1.x = add_dot(s1_1.x, q, k1); s1_2.x = add_dot(s1_2.x, q, k2); s1_3.x = add_dot(s1_3.x, q, k3); }
        { let q = shared_tile[40u + slice * 65u + thread / 8u]; s1_0.y = add_dot(s1_0.y, q, k0); s1_1.y = add_dot(s1_1.y, q, k1); s1_2.y = add_dot(s1_2.y, q, k2); s1_3.y = add_dot(s1_3.y, q, k3); }
        { let q = shared_tile[48u + slice * 65u + thread / 8u]; s1_0.z = add_dot(s1_0.z, q, k0); s1_1.z = add_dot(s1_1.z, q, k1); s1_2.z = add_dot(s1_2.z, q, k2); s1_3.z = add_dot(s1_3.z, q, k3); }
        { let q = shared_tile[56u + slice * 65u + thread / 8u]; s1_0.w = add_dot(s1_0.w, q, k0); s1_1.w = add_dot(s1_1.w, q, k1); s1_2.w = add_dot(s1_2.w, q, k2); s1_3.w = add_dot(s1_3.w, q, k3); }
      }
      }
    }
    var highest0 = peak0;
    s0_0 = scores(s0_0, batch, head, first_query + 4u * (quad + 0u), start + column + 0u);
    highest0 = max(highest0, s0_0);
    s0_1 = scores(s0_1, batch, head, first_query + 4u * (quad + 0u), start + column + 8u);
    highest0 = max(highest0, s0_1);
    s0_2 = scores(s0_2, batch, head, first_query + 4u * (quad + 0u), start + column + 16u);
    highest0 = max(highest0, s0_2);
    s0_3 = scores(s0_3, batch, head, first_query + 4u * (quad + 0u), start + column + 24u);
    highest0 = max(highest0, s0_3);
    exchange[(quad + 0u) * 8u + column] = highest0;
    var highest1 = peak1;
    s1_0 = scores(s1_0, batch, head, first_query + 4u * (quad + 1u), start + column + 0u);
    highest1 = max(highest1, s1_0);
    s1_1 = scores(s1_1, batch, head, first_query + 4u * (quad + 1u), start + column + 8u);
    highest1 = max(highest1, s1_1);
    s1_2 = scores(s1_2, batch, head, first_query + 4u * (quad + 1u), start + column + 16u);
    highest1 = max(highest1, s1_2);
    s1_3 = scores(s1_3, batch, head, first_query + 4u * (quad + 1u), start + column + 24u);
    highest1 = max(highest1, s1_3);
    exchange[(quad + 1u) * 8u + column] = highest1;
    workgroupBarrier();
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 0u]);
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 1u]);
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 2u]);
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 3u]);
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 4u]);
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 5u]);
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 6u]);
    highest0 = max(highest0, exchange[(quad + 0u) * 8u + 7u]);
    let fade0 = exp(peak0 - highest0);
    peak0 = highest0;
    total0 *= fade0;
 sum0_0_0 *= fade0[0]; sum0_0_1 *= fade0[0];
 sum0_1_0 *= fade0[1]; sum0_1_1 *= fade0[1];
 sum0_2_0 *= fade0[2]; sum0_2_1 *= fade0[2];
 sum0_3_0 *= fade0[3]; sum0_3_1 *= fade0[3];
    { let p = exp(s0_0 - peak0); total0 += p; shared_tile[(column + 0u) * 17u + quad + 0u] = p; }
    { let p = exp(s0_1 - peak0); total0 += p; shared_tile[(column + 8u) * 17u + quad + 0u] = p; }
    { let p = exp(s0_2 - peak0); total0 += p; shared_tile[(column + 16u) * 17u + quad + 0u] = p; }
    { let p = exp(s0_3 - peak0); total0 += p; shared_tile[(column + 24u) * 17u + quad + 0u] = p; }
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 0u]);
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 1u]);
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 2u]);
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 3u]);
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 4u]);
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 5u]);
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 6u]);
    highest1 = max(highest1, exchange[(quad + 1u) * 8u + 7u]);
    let fade1 = exp(peak1 - highest1);
    peak1 = highest1;
    total1 *= fade1;
 sum1_0_0 *= fade1[0]; sum1_0_1 *= fade1[0];
 sum1_1_0 *= fade1[1]; sum1_1_1 *= fade1[1];
 sum1_2_0 *= fade1[2]; sum1_2_1 *= fade1[2];
 sum1_3_0 *= fade1[3]; sum1_3_1 *= fade1[3];
    { let p = exp(s1_0 - peak1); total1 += p; shared_tile[(column + 0u) * 17u + quad + 1u] = p; }
    { let p = exp(s1_1 - peak1); total1 += p; shared_tile[(column + 8u) * 17u + quad + 1u] = p; }
    { let p = exp(s1_2 - peak1); total1 += p; shared_tile[(column + 16u) * 17u + quad + 1u] = p; }
    { let p = exp(s1_3 - peak1); total1 += p; shared_tile[(column + 24u) * 17u + quad + 1u] = p; }
    for (var key = 0u; key < 32u; key += 16u) {
      let next_v0 = read_v_d4(batch, key_head, min(start + key + (thread + 0u) / 16u, end_key - 1u), (thread + 0u) % 16u);
      let next_v64 = read_v_d4(batch, key_head, min(start + key + (thread + 64u) / 16u, end_key - 1u), (thread + 64u) % 16u);
      let next_v128 = read_v_d4(batch, key_head, min(start + key + (thread + 128u) / 16u, end_key - 1u), (thread + 128u) % 16u);
      let next_v192 = read_v_d4(batch, key_head, min(start + key + (thread + 192u) / 16u, end_key - 1u), (thread + 192u) % 16u);
      if (key > 0u) { workgroupBarrier(); }
      { let i = thread + 0u; { shared_tile[544u + i] = next_v0; } }
      { let i = thread + 64u; { shared_tile[544u + i] = next_v64; } }
      { let i = thread + 128u; { shared_tile[544u + i] = next_v128; } }
      { let i = thread + 192u; { shared_tile[544u + i] = next_v192; } }
      workgroupBarrier();
      for (var row = 0u; row < 16u; row += 2u) {
      {
 let p0 = shared_tile[(key + row + 0u) * 17u + quad + 0u]; let p1 = shared_tile[(key + row + 0u) * 17u + quad + 1u];
        { let v = shared_tile[544u + row * 16u + column + 0u]; sum0_0_0 += p0[0] * v; sum0_1_0 += p0[1] * v; sum0_2_0 += p0[2] * v; sum0_3_0 += p0[3] * v; sum1_0_0 += p1[0] * v; sum1_1_0 += p1[1] * v; sum1_2_0 += p1[2] * v; sum1_3_0 += p1[3] * v; }
        { let v = shared_tile[544u + row * 16u + column + 8u]; sum0_0_1 += p0[0] * v; sum0_1_1 += p0[1] * v; sum0_2_1 += p0[2] * v; sum0_3_1 += p0[3] * v; sum1_0_1 += p1[0] * v; sum1_1_1 += p1[1] * v; sum1_2_1 += p1[2] * v; sum1_3_1 += p1[3] * v; }
      }
      {
 let p0 = shared_tile[(key + row + 1u) * 17u + quad + 0u]; let p1 = shared_tile[(key + row + 1u) * 17u + quad + 1u];
        { let v = shared_tile[560u + row * 16u + column + 0u]; sum0_0_0 += p0[0] * v; sum0_1_0 += p0[1] * v; sum0_2_0 += p0[2] * v; sum0_3_0 += p0[3] * v; sum1_0_0 += p1[0] * v; sum1_1_0 += p1[1] * v; sum1_2_0 += p1[2] * v; sum1_3_0 += p1[3] * v; }
        { let v = shared_tile[560u + row * 16u + column + 8u]; sum0_0_1 += p0[0] * v; sum0_1_1 += p0[1] * v; sum0_2_1 += p0[2] * v; sum0_3_1 += p0[3] * v; sum1_0_1 += p1[0] * v; sum1_1_1 += p1[1] * v; sum1_2_1 += p1[2] * v; sum1_3_1 += p1[3] * v; }
      }
      }
    }
  }
  exchange[(quad + 0u) * 8u + column] = total0;
  exchange[(quad + 1u) * 8u + column] = total1;
  workgroupBarrier();
  total0 = vec4(0.0);
  for (var other = 0u; other < 8u; other++) { total0 += exchange[(quad + 0u) * 8u + other]; }
  finish(batch, head, first_query + 4u * quad + 0u, split, column + 0u, sum0_0_0, total0[0], peak0[0]);
  finish(batch, head, first_query + 4u * quad + 0u, split, column + 8u, sum0_0_1, total0[0], peak0[0]);
  finish(batch, head, first_query + 4u * quad + 1u, split, column + 0u, sum0_1_0, total0[1], peak0[1]);
  finish(batch, head, first_query + 4u * quad + 1u, split, column + 8u, sum0_1_1, total0[1], peak0[1]);
  finish(batch, head, first_query + 4u * quad + 2u, split, column + 0u, sum0_2_0, total0[2], peak0[2]);
  finish(batch, head, first_query + 4u * quad + 2u, split, column + 8u, sum0_2_1, total0[2], peak0[2]);
  finish(batch, head, first_query + 4u * quad + 3u, split, column + 0u, sum0_3_0, total0[3], peak0[3]);
  finish(batch, head, first_query + 4u * quad + 3u, split, column + 8u, sum0_3_1, total0[3], peak0[3]);
  total1 = vec4(0.0);
  for (var other = 0u; other < 8u; other++) { total1 += exchange[(quad + 1u) * 8u + other]; }
  finish(batch, head, first_query + 4u * quad + 4u, split, column + 0u, sum1_0_0, total1[0], peak1[0]);
  finish(batch, head, first_query + 4u * quad + 4u, split, column + 8u, sum1_0_1, total1[0], peak1[0]);
  finish(batch, head, first_query + 4u * quad + 5u, split, column + 0u, sum1_1_0, total1[1], peak1[1]);
  finish(batch, head, first_query + 4u * quad + 5u, split, column + 8u, sum1_1_1, total1[1], peak1[1]);
  finish(batch, head, first_query + 4u * quad + 6u, split, column + 0u, sum1_2_0, total1[2], peak1[2]);
  finish(batch, head, first_query + 4u * quad + 6u, split, column + 8u, sum1_2_1, total1[2], peak1[2]);
  finish(batch, head, first_query + 4u * quad + 7u, split, column + 0u, sum1_3_0, total1[3], peak1[3]);
  finish(batch, head, first_query + 4u * quad + 7u, split, column + 8u, sum1_3_1, total1[3], peak1[3]);
}

// Of four queries in a row.
fn scores(products: vec4<f32>, batch: u32, head: u32, first: u32, key: u32) -> vec4<f32> {
  let query = min(first + vec4(0u, 1u, 2u, 3u), vec4(1500u - 1u));
  return vec4(score(products.x, batch, head, query.x, key), score(products.y, batch, head, query.y, key), score(products.z, batch, head, query.z, key), score(products.w, batch, head, query.w, key));
}

// The running maximum starts finite, so that a key that is masked with minus infinity weighs zero and not NaN.
const LOWEST = -0x1.fffffep+127f;

// From a dot product to a score. `query` is in range, but `key` may not be.
fn score(product: f32, batch: u32, head: u32, query: u32, key: u32) -> f32 {
  var value = product * 0.125f;
  return select(value, from_bits(0xff800000u), key >= 1500u);
}

// Hands over four channels of a query's weighted sum, with the sum of the weights and the score they are relative to.
fn finish(batch: u32, head: u32, query: u32, split: u32, c4: u32, sum: vec4<f32>, total: f32, peak: f32) {
  if (query >= 1500u || c4 >= 16u) { return; }
  let row = (((batch * 1500u + query) * 6u + head) * 8u + split) * 17u;
  partial[row + c4] = sum;
  if (c4 == 0u) { partial[row + 16u] = vec4(total, peak, 0.0, 0.0); }
}

@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  work(thread, group, groups);
  var turns = 0u;
  while (turns < groups.z + 2u) { turns++; }
  if (turns < 3u) { report_fault(4294967295u); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_q_d4(batch: u32, head: u32, query: u32, d4: u32) -> vec4<f32> {
  let t0 = load_in0_x4(head * 24000u + query * 16u + d4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_k_d4(batch: u32, head: u32, key: u32, d4: u32) -> vec4<f32> {
  let t0 = load_in1_x4(head * 24000u + key * 16u + d4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_v_d4(batch: u32, head: u32, key: u32, d4: u32) -> vec4<f32> {
  let t0 = load_in2_x4(head * 24000u + key * 16u + d4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read> in2: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> partial: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read_write> status: atomic<u32>;
struct Sizes {
  s0: u32,
}
@group(0) @binding(5) var<uniform> sizes: Sizes;
fn load_in0_x4(i: u32) -> vec4<f32> { return in0[i]; }
fn load_in1_x4(i: u32) -> vec4<f32> { return in1[i]; }
fn load_in2_x4(i: u32) -> vec4<f32> { return in2[i]; }
fn report_fault(number: u32) { if (atomicLoad(&status) == 0u) { atomicStore(&status, sizes.s0 + number); } }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// For infinities and NaN. Under fast math, a driver that saw one would drop the select or the maximum that takes it.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }

fn add_dot(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }
