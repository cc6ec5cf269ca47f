// Each thread keeps 2 whole queries and its sums in registers, so its softmax needs no other thread.
// The workgroup shares tiles of 32 keys and values, which all threads read at the same address.
var<workgroup> keys: array<vec4<f32>, 128>;
var<workgroup> values: array<vec4<f32>, 128>;

fn work(thread: u32, group: vec3<u32>, groups: vec3<u32>) {
  let index = workgroup_index(group, groups);
  let split = index % 4u;
  let first_query = index / 4u % 16u * 256u;
  let head = index / 64u % 8u;
  let batch = index / 512u;
  if (batch >= 1u) { return; }
  let key_head = head / 1u;
  let last_query = 4096u - 1u;
  let visible = 4096u;
  let share = (visible + 127u) / 128u * 32u;
  let first_key = split * share;
  let end_key = min(first_key + share, visible);

  let query0 = first_query + thread + 0u;
  let q0_0 = read_q_d4(batch, head, min(query0, last_query), 0u);
  let q0_1 = read_q_d4(batch, head, min(query0, last_query), 1u);
  let q0_2 = read_q_d4(batch, head, min(query0, last_query), 2u);
  let q0_3 = read_q_d4(batch, head, min(query0, last_query), 3u);
  var sum0_0 = vec4(0.0);
  var sum0_1 = vec4(0.0);
  var sum0_2 = vec4(0.0);
  var sum0_3 = vec4(0.0);
  var total0 = 0.0;
  var peak0 = LOWEST;
  let query1 = first_query + thread + 128u;
  let q1_0 = read_q_d4(batch, head, min(query1, last_query), 0u);
  let q1_1 = read_q_d4(batch, head, min(query1, last_query), 1u);
  let q1_2 = read_q_d4(batch, head, min(query1, last_query), 2u);
  let q1_3 = read_q_d4(batch, head, min(query1, last_query), 3u);
  var sum1_0 = vec4(0.0);
  var sum1_1 = vec4(0.0);
  var sum1_2 = vec4(0.0);
  var sum1_3 = vec4(0.0);
  var total1 = 0.0;
  var peak1 = LOWEST;
  for (var start = first_key; start < end_key; start += 32u) {
    workgroupBarrier();
    {
      let i = thread + 0u;
      { keys[i] = read_k_d4(batch, key_head, min(start + i / 4u, end_key - 1u), i % 4u); }
    }
    {
      let i = thread + 0u;
      { values[i] = read_v_d4(batch, key_head, min(start + i / 4u, end_key - 1u), i % 4u); }
    }
    workgroupBarrier();
    for (var j = 0u; j < 32u; j += 4u) {
      var s0 = vec4(0.0);
      var s1 = vec4(0.0);
      { let k = keys[j * 4u + 0u]; s0.x = add_dot(s0.x, q0_0, k); s1.x = add_dot(s1.x, q1_0, k); }
      { let k = keys[j * 4u + 4u]; s0.y = add_dot(s0.y, q0_0, k); s1.y = add_dot(s1.y, q1_0, k); }
      { let k = keys[j * 4u + 8u]; s0.z = add_dot(s0.z, q0_0, k); s1.z = add_dot(s1.z, q1_0, k); }
      { let k = keys[j * 4u + 12u]; s0.w = add_dot(s0.w, q0_0, k); s1.w = add_dot(s1.w, q1_0, k); }
      { let k = keys[j * 4u + 1u]; s0.x = add_dot(s0.x, q0_1, k); s1.x = add_dot(s1.x, q1_1, k); }
      { let k = keys[j * 4u + 5u]; s0.y = add_dot(s0.y, q0_1, k); s1.y = add_dot(s1.y, q1_1, k); }
      { let k = keys[j * 4u + 9u]; s0.z = add_dot(s0.z, q0_1, k); s1.z = add_dot(s1.z, q1_1, k); }
      { let k = keys[j * 4u + 13u]; s0.w = add_dot(s0.w, q0_1, k); s1.w = add_dot(s1.w, q1_1, k); }
      { let k = keys[j * 4u + 2u]; s0.x = add_dot(s0.x, q0_2, k); s1.x = add_dot(s1.x, q1_2, k); }
      { let k = keys[j * 4u + 6u]; s0.y = add_dot(s0.y, q0_2, k); s1.y = add_dot(s1.y, q1_2, k); }
      { let k = keys[j * 4u + 10u]; s0.z = add_dot(s0.z, q0_2, k); s1.z = add_dot(s1.z, q1_2, k); }
      { let k = keys[j * 4u + 14u]; s0.w = add_dot(s0.w, q0_2, k); s1.w = add_dot(s1.w, q1_2, k); }
      { let k = keys[j * 4u + 3u]; s0.x = add_dot(s0.x, q0_3, k); s1.x = add_dot(s1.x, q1_3, k); }
      { let k = keys[j * 4u + 7u]; s0.y = add_dot(s0.y, q0_3, k); s1.y = add_dot(s1.y, q1_3, k); }
      { let k = keys[j * 4u + 11u]; s0.z = add_dot(s0.z, q0_3, k); s1.z = add_dot(s1.z, q1_3, k); }
      { let k = keys[j * 4u + 15u]; s0.w = add_dot(s0.w, q0_3, k); s1.w = add_dot(s1.w, q1_3, k); }
      s0.x = score(s0.x, batch, head, min(query0, last_query), start + j + 0u);
      s0.y = score(s0.y, batch, head, min(query0, last_query), start + j + 1u);
      s0.z = score(s0.z, batch, head, min(query0, last_query), start + j + 2u);
      s0.w = score(s0.w, batch, head, min(query0, last_query), start + j + 3u);
      let highest0 = max(max(s0.x, s0.y), max(s0.z, s0.w));
      if (highest0 > peak0 + 8.0) { // weights up to e^8 do no harm, and rescaling becomes rare
        let fade = exp(peak0 - highest0);
        peak0 = highest0;
        total0 *= fade;
 sum0_0 *= fade; sum0_1 *= fade; sum0_2 *= fade; sum0_3 *= fade;
      }
      let p0 = exp(s0 - peak0);
      total0 += (p0.x + p0.y) + (p0.z + p0.w);
      s1.x = score(s1.x, batch, head, min(query1, last_query), start + j + 0u);
      s1.y = score(s1.y, batch, head, min(query1, last_query), start + j + 1u);
      s1.z = score(s1.z, batch, head, min(query1, last_query), start + j + 2u);
      s1.w = score(s1.w, batch, head, min(query1, last_query), start + j + 3u);
      let highest1 = max(max(s1.x, s1.y), max(s1.z, s1.w));
      if (highest1 > peak1 + 8.0) { // weights up to e^8 do no harm, and rescaling becomes rare
        let fade = exp(peak1 - highest1);
        peak1 = highest1;
        total1 *= fade;
 sum1_0 *= fade; sum1_1 *= fade; sum1_2 *= fade; sum1_3 *= fade;
      }
      let p1 = exp(s1 - peak1);
      total1 += (p1.x + p1.y) + (p1.z + p1.w);
      { let v = values[j * 4u + 0u]; sum0_0 += p0.x * v; sum1_0 += p1.x * v; }
      { let v = values[j * 4u + 1u]; sum0_1 += p0.x * v; sum1_1 += p1.x * v; }
      { let v = values[j * 4u + 2u]; sum0_2 += p0.x * v; sum1_2 += p1.x * v; }
      { let v = values[j * 4u + 3u]; sum0_3 += p0.x * v; sum1_3 += p1.x * v; }
      { let v = values[j * 4u + 4u]; sum0_0 += p0.y * v; sum1_0 += p1.y * v; }
      { let v = values[j * 4u + 5u]; sum0_1 += p0.y * v; sum1_1 += p1.y * v; }
      { let v = values[j * 4u + 6u]; sum0_2 += p0.y * v; sum1_2 += p1.y * v; }
      { let v = values[j * 4u + 7u]; sum0_3 += p0.y * v; sum1_3 += p1.y * v; }
      { let v = values[j * 4u + 8u]; sum0_0 += p0.z * v; sum1_0 += p1.z * v; }
      { let v = values[j * 4u + 9u]; sum0_1 += p0.z * v; sum1_1 += p1.z * v; }
      { let v = values[j * 4u + 10u]; sum0_2 += p0.z * v; sum1_2 += p1.z * v; }
      { let v = values[j * 4u + 11u]; sum0_3 += p0.z * v; sum1_3 += p1.z * v; }
      { let v = values[j * 4u + 12u]; sum0_0 += p0.w * v; sum1_0 += p1.w * v; }
      { let v = values[j * 4u + 13u]; sum0_1 += p0.w * v; sum1_1 += p1.w * v; }
      { let v = values[j * 4u + 14u]; sum0_2 += p0.w * v; sum1_2 += p1.w * v; }
      { let v = values[j * 4u + 15u]; sum0_3 += p0.w * v; sum1_3 += p1.w * v; }
    }
  }
  finish(batch, head, query0, split, 0u, sum0_0, total0, peak0);
  finish(batch, head, query0, split, 1u, sum0_1, total0, peak0);
  finish(batch, head, query0, split, 2u, sum0_2, total0, peak0);
  finish(batch, head, query0, split, 3u, sum0_3, total0, peak0);
  finish(batch, head, query1, split, 0u, sum1_0, total1, peak1);
  finish(batch, head, query1, split, 1u, sum1_1, total1, peak1);
  finish(batch, head, query1, split, 2u, sum1_2, total1, peak1);
  finish(batch, head, query1, split, 3u, sum1_3, total1, peak1);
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
  let row = (((batch * 4096u + query) * 8u + head) * 4u + split) * 5u;
  partial[row + c4] = sum;
  if (c4 == 0u) { partial[row + 4u] = vec4(total, peak, 0.0, 0.0); }
}

@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  work(thread, group, groups);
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
