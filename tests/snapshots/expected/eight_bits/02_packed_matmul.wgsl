// out[batch, m, n] = sum of a[batch, m, k] * (b[batch, k, n] - b_zero[batch, n]), where a word holds four signed bytes.
// A thread owns 1 rows of 4 columns, over one of 8 interleaved slices of K. Packed operands are small
// enough to come straight from the cache, so only the slices' sums pass through workgroup memory.
var<workgroup> partial: array<vec4<i32>, 64>;

fn dots(a: u32, b: vec4<u32>) -> vec4<i32> {
  return vec4(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
}

fn store(batch: u32, m: u32, n4: u32, sums: vec4<i32>) {
  if (batch < 1u && m < 64u && n4 < 16u) { write_out_n4(batch, m, n4, sums); }
}

@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let tile = workgroup_index(group, groups);
  let batch = tile / 128u;
  let owner = thread % 8u;
  let slice = thread / 8u;
  let first_m = (tile / 2u % 64u * 1u + owner / 8u) * 1u;
  let first_n4 = tile % 2u * 8u + owner % 8u;

  // Past an edge, a thread repeats the last row or column and stores nothing.
  let stack = min(batch, 1u - 1u);
  let m0 = min(first_m + 0u, 64u - 1u);
  let n0 = min(first_n4 + 0u, 16u - 1u);
  var sum0_0 = vec4(0);

  for (var k4 = slice; k4 < 8u; k4 += 8u) {
    let b0_0 = read_b_n4(stack, k4 * 4u + 0u, n0);
    let b0_1 = read_b_n4(stack, k4 * 4u + 1u, n0);
    let b0_2 = read_b_n4(stack, k4 * 4u + 2u, n0);
    let b0_3 = read_b_n4(stack, k4 * 4u + 3u, n0);
    let a0 = read_a_k4(stack, m0, k4);
    sum0_0 += dots(a0.x, b0_0) + dots(a0.y, b0_1) + dots(a0.z, b0_2) + dots(a0.w, b0_3);
  }

  partial[0u + thread] = sum0_0;
  workgroupBarrier();
  for (var cell = slice; cell < 1u; cell += 8u) {
    var total = vec4(0);
    for (var other = 0u; other < 8u; other++) { total += partial[(cell * 8u + other) * 8u + owner]; }
    store(batch, first_m + cell % 1u, first_n4 + cell / 1u * 8u, total);
  }
}

fn write_out_n4(batch: u32, m: u32, n4: u32, value: vec4<i32>) {
  let t0 = load_in2(1u);
  let t1 = (i32(t0) & 255i) - 128i;
  let t2 = load_in3_x4(n4);
  let t3 = load_in2(0u);
  store_out0_x4(m * 16u + n4, vec4(f32(value.x - (t1 * t2.x)) * t3, f32(value.y - (t1 * t2.y)) * t3, f32(value.z - (t1 * t2.z)) * t3, f32(value.w - (t1 * t2.w)) * t3));
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_b_n4(batch: u32, k: u32, n4: u32) -> vec4<u32> {
  let t0 = load_in1_x4(k * 16u + n4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_a_k4(batch: u32, m: u32, k4: u32) -> vec4<u32> {
  let t0 = load_in0_x4(m * 8u + k4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

@group(0) @binding(0) var<storage, read> in2: array<f32>;
@group(0) @binding(1) var<storage, read> in3: array<vec4<i32>>;
@group(0) @binding(2) var<storage, read> in1: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read> in0: array<vec4<u32>>;
@group(0) @binding(4) var<storage, read_write> out0: array<vec4<f32>>;
fn load_in2(i: u32) -> f32 { return in2[i]; }
fn load_in3_x4(i: u32) -> vec4<i32> { return in3[i]; }
fn load_in1_x4(i: u32) -> vec4<u32> { return in1[i]; }
fn load_in0_x4(i: u32) -> vec4<u32> { return in0[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }
