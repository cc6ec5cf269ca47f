// out[m, n] = a[m, k] * b[k, n]. A workgroup owns 1 x 32 of out and a thread 1 x 4; 32 of them share out k.
// Threads read their operands straight from memory. This suits products that use a value only a few times, and those
// so small that their time is the wait for memory.
var<workgroup> exchange: array<array<array<array<vec4<f32>, 8>, 4>, 8>, 1>;

fn fetch_a(batch: u32, position: u32, run: u32) -> vec4<f32> {
  return read_a_k4(batch, position, min(run, 23u));
}

fn fetch_b(batch: u32, position: u32, run: u32, row: u32) -> vec4<f32> {
  return read_b_runs_n4(batch, min(run, 23u), row, position);
}

// The row and the vector of out that a sum belongs to.
fn place(first_m: u32, first_n: u32, ty: u32, tx: u32, sum: u32) -> vec2<u32> {
  let i = sum / 1u;
  let m = first_m + (i / 1u * 1u + ty) * 1u + i % 1u;
  return vec2(m, first_n / 4u + tx * 1u + sum % 1u);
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
  if (index >= 2u) { return; }
  let tile_row = index / 2u;
  let first_n = index % 2u * 32u;
  let first_m = tile_row % 1u * 1u;
  let layer = tile_row / 1u;
  let batch = layer % 1u;
  let first_step = 0u;
  let end_step = 1u;
 var sum_0_0 = vec4<f32>();

  let tx = thread % 8u;
  let slice = thread / 8u % 32u;
  let ty = thread / 256u;
  let n4_0 = first_n / 4u + tx * 1u + 0u;
  var next_a_0_0 = vec4<f32>();
  var next_b_0_0 = vec4<f32>();
  var next_b_0_1 = vec4<f32>();
  var next_b_0_2 = vec4<f32>();
  var next_b_0_3 = vec4<f32>();

  for (var step = first_step; step < end_step; step++) {
    next_a_0_0 = fetch_a(batch, first_m + ty + 0u, step * 32u + slice * 1u + 0u);
    next_b_0_0 = fetch_b(batch, n4_0, step * 32u + slice * 1u + 0u, 0u);
    next_b_0_1 = fetch_b(batch, n4_0, step * 32u + slice * 1u + 0u, 1u);
    next_b_0_2 = fetch_b(batch, n4_0, step * 32u + slice * 1u + 0u, 2u);
    next_b_0_3 = fetch_b(batch, n4_0, step * 32u + slice * 1u + 0u, 3u);
    let a_0_0 = select(vec4<f32>(), next_a_0_0, step * 32u + slice * 1u + 0u < 24u);
    let b_0_0 = select(vec4<f32>(), next_b_0_0, step * 32u + slice * 1u + 0u < 24u);
    let b_0_1 = select(vec4<f32>(), next_b_0_1, step * 32u + slice * 1u + 0u < 24u);
    let b_0_2 = select(vec4<f32>(), next_b_0_2, step * 32u + slice * 1u + 0u < 24u);
    let b_0_3 = select(vec4<f32>(), next_b_0_3, step * 32u + slice * 1u + 0u < 24u);
    sum_0_0 = fma(a_0_0.xxxx, b_0_0, sum_0_0);
    sum_0_0 = fma(a_0_0.yyyy, b_0_1, sum_0_0);
    sum_0_0 = fma(a_0_0.zzzz, b_0_2, sum_0_0);
    sum_0_0 = fma(a_0_0.wwww, b_0_3, sum_0_0);
  }

  let owner = thread % 8u;
  let share = thread / 8u;
  {
    let owner = ty * 8u + tx;
    exchange[0u][slice / 4u][slice % 4u][owner] = sum_0_0;
  }
  workgroupBarrier();
  if (share < 8u) {
    let slot = share / 8u;
    let team = share % 8u;
    var total = exchange[slot][team][0][owner];
    total += exchange[slot][team][1][owner];
    total += exchange[slot][team][2][owner];
    total += exchange[slot][team][3][owner];
    exchange[slot][team][0][owner] = total;
  }
  workgroupBarrier();
  var total_0 = vec4<f32>();
  if (share < 1u) {
    let slot = share + 0u;
    total_0 = exchange[slot][0][0][owner];
    total_0 += exchange[slot][1][0][owner];
    total_0 += exchange[slot][2][0][owner];
    total_0 += exchange[slot][3][0][owner];
    total_0 += exchange[slot][4][0][owner];
    total_0 += exchange[slot][5][0][owner];
    total_0 += exchange[slot][6][0][owner];
    total_0 += exchange[slot][7][0][owner];
  }
  let first_at = place(first_m, first_n, owner / 8u, owner % 8u, share + 0u);
  if (share < 1u && is_inside(first_at)) {
    store(layer, share < 1u, place(first_m, first_n, owner / 8u, owner % 8u, share + 0u), total_0, first_at, total_0);
  }
}

fn read_a_k4(batch: u32, m: u32, k4: u32) -> vec4<f32> {
  let t0 = load_in0_x4(k4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_b_runs_n4(batch: u32, run: u32, row: u32, n4: u32) -> vec4<f32> {
  let t0 = load_in1_x4(run * 64u + row * 16u + n4);
  let t1 = run / 8u;
  let t2 = load_in2_x4(t1 * 16u + n4);
  let t3 = load_in3_x4(t1 * 16u + n4);
  return vec4((f32(t0.x) - f32(t2.x)) * t3.x, (f32(t0.y) - f32(t2.y)) * t3.y, (f32(t0.z) - f32(t2.z)) * t3.z, (f32(t0.w) - f32(t2.w)) * t3.w);
}

fn write_out_n4(batch: u32, m: u32, n4: u32, value: vec4<f32>) {
  let t0 = load_in4_x4(n4);
  store_out0_x4(n4, vec4(t0.x + value.x, t0.y + value.y, t0.z + value.z, t0.w + value.w));
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<u32>;
@group(0) @binding(2) var<storage, read> in2: array<u32>;
@group(0) @binding(3) var<storage, read> in3: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read> in4: array<vec4<f32>>;
@group(0) @binding(5) var<storage, read_write> out0: array<vec4<f32>>;
fn load_in0_x4(i: u32) -> vec4<f32> { return in0[i]; }
fn load_in1_x4(i: u32) -> vec4<i32> { return vec4<i32>((vec4(in1[i / 2u]) << (28u - i % 2u * 16u - vec4(0u, 1u, 2u, 3u) * 4u)) >> vec4(28u)); }
fn load_in2_x4(i: u32) -> vec4<i32> { return vec4<i32>((vec4(in2[i / 2u]) << (28u - i % 2u * 16u - vec4(0u, 1u, 2u, 3u) * 4u)) >> vec4(28u)); }
fn load_in3_x4(i: u32) -> vec4<f32> { return in3[i]; }
fn load_in4_x4(i: u32) -> vec4<f32> { return in4[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }
