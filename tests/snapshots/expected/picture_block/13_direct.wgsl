// out[m, n] = a[m, k] * b[k, n]. A workgroup owns 128 x 32 of out and a thread 4 x 4; 1 of them share out k.
// Threads read their operands straight from memory. This suits products that use a value only a few times, and those
// so small that their time is the wait for memory.

fn fetch_a(batch: u32, position: u32, run: u32, row: u32) -> vec4<f32> {
  return read_a_runs_m4(batch, run, row, position);
}

fn fetch_b(batch: u32, position: u32, run: u32, row: u32) -> vec4<f32> {
  return read_b_runs_n4(batch, run, row, position);
}

// The row and the vector of out that a sum belongs to.
fn place(first_m: u32, first_n: u32, ty: u32, tx: u32, sum: u32) -> vec2<u32> {
  let i = sum / 1u;
  let m = first_m + (i / 4u * 32u + ty) * 4u + i % 4u;
  return vec2(m, first_n / 4u + sum % 1u * 8u + tx);
}

fn is_inside(at: vec2<u32>) -> bool {
  return true & true;
}

fn store(layer: u32, exists: bool, at: vec2<u32>, value: vec4<f32>, first_at: vec2<u32>, first_value: vec4<f32>) {
  let inside = exists & is_inside(at);
  // A sum past the edge stores the thread's first one again. A branch would make the epilogue's loads wait in turn.
  let chosen = select(first_at, at, inside);
  write_out_n4(layer, chosen.x, chosen.y, select(first_value, value, inside));
}

@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let index = workgroup_index(group, groups);
  if (index >= 512u) { return; }
  let tile_row = index / 512u;
  let first_n = index % 512u * 32u;
  let first_m = tile_row % 1u * 128u;
  let layer = tile_row / 1u;
  let batch = layer % 1u;
  let first_step = 0u;
  let end_step = 288u;
 var sum_0_0 = vec4<f32>();
 var sum_1_0 = vec4<f32>();
 var sum_2_0 = vec4<f32>();
 var sum_3_0 = vec4<f32>();

  let tx = thread % 8u;
  let slice = thread / 8u % 1u;
  let ty = thread / 8u;
  let n4_0 = first_n / 4u + tx + 0u;
  var next_a_0_0 = vec4<f32>();
  var next_a_0_1 = vec4<f32>();
  var next_a_0_2 = vec4<f32>();
  var next_a_0_3 = vec4<f32>();
  var next_b_0_0 = vec4<f32>();
  var next_b_0_1 = vec4<f32>();
  var next_b_0_2 = vec4<f32>();
  var next_b_0_3 = vec4<f32>();
  // Values that are carried around the loop are all asked for at once. The driver would else keep few on their way.
  if (first_step < end_step) {
    next_a_0_0 = fetch_a(batch, first_m / 4u + ty + 0u, first_step * 1u + slice * 1u + 0u, 0u);
    next_a_0_1 = fetch_a(batch, first_m / 4u + ty + 0u, first_step * 1u + slice * 1u + 0u, 1u);
    next_a_0_2 = fetch_a(batch, first_m / 4u + ty + 0u, first_step * 1u + slice * 1u + 0u, 2u);
    next_a_0_3 = fetch_a(batch, first_m / 4u + ty + 0u, first_step * 1u + slice * 1u + 0u, 3u);
    next_b_0_0 = fetch_b(batch, n4_0, first_step * 1u + slice * 1u + 0u, 0u);
    next_b_0_1 = fetch_b(batch, n4_0, first_step * 1u + slice * 1u + 0u, 1u);
    next_b_0_2 = fetch_b(batch, n4_0, first_step * 1u + slice * 1u + 0u, 2u);
    next_b_0_3 = fetch_b(batch, n4_0, first_step * 1u + slice * 1u + 0u, 3u);
  }

  for (var step = first_step; step < end_step; step++) {
    let a_0_0 = next_a_0_0;
    let a_0_1 = next_a_0_1;
    let a_0_2 = next_a_0_2;
    let a_0_3 = next_a_0_3;
    let b_0_0 = next_b_0_0;
    let b_0_1 = next_b_0_1;
    let b_0_2 = next_b_0_2;
    let b_0_3 = next_b_0_3;
    sum_0_0 = fma(a_0_0.xxxx, b_0_0, sum_0_0);
    sum_1_0 = fma(a_0_0.yyyy, b_0_0, sum_1_0);
    sum_2_0 = fma(a_0_0.zzzz, b_0_0, sum_2_0);
    sum_3_0 = fma(a_0_0.wwww, b_0_0, sum_3_0);
    sum_0_0 = fma(a_0_1.xxxx, b_0_1, sum_0_0);
    sum_1_0 = fma(a_0_1.yyyy, b_0_1, sum_1_0);
    sum_2_0 = fma(a_0_1.zzzz, b_0_1, sum_2_0);
    sum_3_0 = fma(a_0_1.wwww, b_0_1, sum_3_0);
    sum_0_0 = fma(a_0_2.xxxx, b_0_2, sum_0_0);
    sum_1_0 = fma(a_0_2.yyyy, b_0_2, sum_1_0);
    sum_2_0 = fma(a_0_2.zzzz, b_0_2, sum_2_0);
    sum_3_0 = fma(a_0_2.wwww, b_0_2, sum_3_0);
    sum_0_0 = fma(a_0_3.xxxx, b_0_3, sum_0_0);
    sum_1_0 = fma(a_0_3.yyyy, b_0_3, sum_1_0);
    sum_2_0 = fma(a_0_3.zzzz, b_0_3, sum_2_0);
    sum_3_0 = fma(a_0_3.wwww, b_0_3, sum_3_0);
    if (step + 1u < end_step) {
    next_a_0_0 = fetch_a(batch, first_m / 4u + ty + 0u, (step + 1u) * 1u + slice * 1u + 0u, 0u);
    next_a_0_1 = fetch_a(batch, first_m / 4u + ty + 0u, (step + 1u) * 1u + slice * 1u + 0u, 1u);
    next_a_0_2 = fetch_a(batch, first_m / 4u + ty + 0u, (step + 1u) * 1u + slice * 1u + 0u, 2u);
    next_a_0_3 = fetch_a(batch, first_m / 4u + ty + 0u, (step + 1u) * 1u + slice * 1u + 0u, 3u);
    next_b_0_0 = fetch_b(batch, n4_0, (step + 1u) * 1u + slice * 1u + 0u, 0u);
    next_b_0_1 = fetch_b(batch, n4_0, (step + 1u) * 1u + slice * 1u + 0u, 1u);
    next_b_0_2 = fetch_b(batch, n4_0, (step + 1u) * 1u + slice * 1u + 0u, 2u);
    next_b_0_3 = fetch_b(batch, n4_0, (step + 1u) * 1u + slice * 1u + 0u, 3u);
    }
  }

  let first_at = place(first_m, first_n, ty, tx, 0u);
  if (true && is_inside(first_at)) {
    store(layer, true, place(first_m, first_n, ty, tx, 0u), sum_0_0, first_at, sum_0_0);
    store(layer, true, place(first_m, first_n, ty, tx, 1u), sum_1_0, first_at, sum_0_0);
    store(layer, true, place(first_m, first_n, ty, tx, 2u), sum_2_0, first_at, sum_0_0);
    store(layer, true, place(first_m, first_n, ty, tx, 3u), sum_3_0, first_at, sum_0_0);
  }
}

fn read_a_runs_m4(batch: u32, run: u32, row: u32, m4: u32) -> vec4<f32> {
  let t0 = load_in1_x4(run * 128u + row * 32u + m4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_b_runs_n4(batch: u32, run: u32, row: u32, n4: u32) -> vec4<f32> {
  let t0 = run / 96u;
  let t1 = (n4 / 32u) + t0;
  let t2 = (0u < t1) & (t1 < 129u);
  let t3 = run / 32u;
  let t4 = (n4 % 32u) * 4u + (t3 % 3u);
  let t5 = run % 32u;
  let t6 = t5 * 65536u + row * 16384u + t0 * 125u + n4 * 4u + t3 - 129u;
  let t7 = load_in0(select(0u, t6, (t2 & (0u < t4))));
  let t8 = select(0.0f, t7, t2 & (0u < t4));
  let t9 = t5 * 65536u + row * 16384u + t0 * 125u + n4 * 4u + t3 - 128u;
  let t10 = load_in0(select(0u, t9, t2));
  let t11 = select(0.0f, t10, t2);
  let t12 = t5 * 65536u + row * 16384u + t0 * 125u + n4 * 4u + t3 - 127u;
  let t13 = load_in0(select(0u, t12, t2));
  let t14 = select(0.0f, t13, t2);
  let t15 = t5 * 65536u + row * 16384u + t0 * 125u + n4 * 4u + t3 - 126u;
  let t16 = load_in0(select(0u, t15, (t2 & (t4 < 126u))));
  let t17 = select(0.0f, t16, t2 & (t4 < 126u));
  return vec4(t8, t11, t14, t17);
}

fn write_out_n4(batch: u32, m: u32, n4: u32, value: vec4<f32>) {
  let t0 = load_in2(m);
  store_out0_x4(m * 4096u + n4, vec4(value.x + t0, value.y + t0, value.z + t0, value.w + t0));
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return sizes.first_group + group.y * groups.x + group.x; }

@group(0) @binding(0) var<storage, read> in1: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in0: array<f32>;
@group(0) @binding(2) var<storage, read> in2: array<f32>;
@group(0) @binding(3) var<storage, read_write> out0: array<vec4<f32>>;
fn load_in1_x4(i: u32) -> vec4<f32> { return in1[i]; }
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn load_in2(i: u32) -> f32 { return in2[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }

struct Sizes {
  first_group: u32,
}
@group(0) @binding(4) var<uniform> sizes: Sizes;
