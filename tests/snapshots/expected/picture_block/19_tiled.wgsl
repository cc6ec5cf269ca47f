// out[m, n] = a[m, k] * b[k, n]. A workgroup owns 64 x 64 of out, a thread 4 x 4, and a step covers 16 of k.
// Operands pass through workgroup memory as [buffer][slot][place][slice][reader]. Each thread fills one cell of every
// slot, and slot and place together count a reader's vectors. So from one access to the next only constant indices
// change, and bounds are checked once.
var<workgroup> tile_a: array<array<array<array<array<vec4<f32>, 16>, 1>, 16>, 1>, 1>;

// The place, slice and reader that a thread fetches for. Neighbouring threads read neighbouring memory.
fn cell_a(thread: u32) -> vec3<u32> {
  return vec3(thread / 16u, thread / 16u % 1u, thread % 16u);
}

fn fetch_a(batch: u32, first: u32, step: u32, slot: u32, cell: vec3<u32>) -> vec4<f32> {
  let line = slot * 16u + cell.x / 1u;
  let along = cell.x % 1u;
  let position = first / 4u + along * 16u + cell.z;
  let m4 = position;
  let k = step * 16u + cell.y * 16u + line;
  return read_a_m4(batch, m4, k);
}

var<workgroup> tile_b: array<array<array<array<array<vec4<f32>, 16>, 1>, 16>, 1>, 1>;

// The place, slice and reader that a thread fetches for. Neighbouring threads read neighbouring memory.
fn cell_b(thread: u32) -> vec3<u32> {
  return vec3(thread / 16u, thread / 16u % 1u, thread % 16u);
}

fn fetch_b(batch: u32, first: u32, step: u32, slot: u32, cell: vec3<u32>) -> vec4<f32> {
  let line = slot * 16u + cell.x / 1u;
  let along = cell.x % 1u;
  let position = first / 4u + along * 16u + cell.z;
  let n4 = position;
  let k = step * 16u + cell.y * 16u + line;
  return read_b_n4(batch, k, n4);
}

// The row and the vector of out that a sum belongs to.
fn place(first_m: u32, first_n: u32, ty: u32, tx: u32, sum: u32) -> vec2<u32> {
  let i = sum / 1u;
  let m = first_m + (i / 4u * 16u + ty) * 4u + i % 4u;
  return vec2(m, first_n / 4u + sum % 1u * 16u + tx);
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
  let tile_row = index / 256u;
  let first_n = index % 256u * 64u;
  let first_m = tile_row % 2u * 64u;
  let layer = tile_row / 2u;
  let batch = layer % 1u;
  let first_step = 0u;
  let end_step = 72u;
 var sum_0_0 = vec4<f32>();
 var sum_1_0 = vec4<f32>();
 var sum_2_0 = vec4<f32>();
 var sum_3_0 = vec4<f32>();

  let slice = thread / 256u % 1u;
  // Pairs of threads share their columns, and pairs of pairs their rows, which halves the reads of workgroup memory.
  let tx = thread / 2u % 16u;
  let ty = (thread / 32u * 2u + thread % 2u) % 16u;
  let a_cell = cell_a(thread);
  let a_reader = a_cell.z;
  let b_cell = cell_b(thread);
  let b_reader = b_cell.z;
  var next_a_0 = vec4<f32>();
  var next_b_0 = vec4<f32>();
  if (first_step < end_step) {
    { next_a_0 = fetch_a(batch, first_m, first_step, 0u, a_cell); }
    { next_b_0 = fetch_b(batch, first_n, first_step, 0u, b_cell); }
  }

  for (var step = first_step; step < end_step; step++) {
    let buffer = step % 1u;
    workgroupBarrier();
    tile_a[buffer][0][a_cell.x][a_cell.y][a_reader] = next_a_0;
    tile_b[buffer][0][b_cell.x][b_cell.y][b_reader] = next_b_0;
    // Before the barrier, or the driver moves these loads to the end of the step to spare registers.
    if (step + 1u < end_step) {
      { next_a_0 = fetch_a(batch, first_m, step + 1u, 0u, a_cell); }
      { next_b_0 = fetch_b(batch, first_n, step + 1u, 0u, b_cell); }
    }
    workgroupBarrier();
    let a_0 = ty;
    let a_0_0 = tile_a[buffer][0][0][slice][a_0];
    let a_0_1 = tile_a[buffer][0][1][slice][a_0];
    let a_0_2 = tile_a[buffer][0][2][slice][a_0];
    let a_0_3 = tile_a[buffer][0][3][slice][a_0];
    let b_0 = tx;
    let b_0_0 = tile_b[buffer][0][0][slice][b_0];
    let b_0_1 = tile_b[buffer][0][1][slice][b_0];
    let b_0_2 = tile_b[buffer][0][2][slice][b_0];
    let b_0_3 = tile_b[buffer][0][3][slice][b_0];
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
    let a_1 = ty;
    let a_1_0 = tile_a[buffer][0][4][slice][a_1];
    let a_1_1 = tile_a[buffer][0][5][slice][a_1];
    let a_1_2 = tile_a[buffer][0][6][slice][a_1];
    let a_1_3 = tile_a[buffer][0][7][slice][a_1];
    let b_1 = tx;
    let b_1_0 = tile_b[buffer][0][4][slice][b_1];
    let b_1_1 = tile_b[buffer][0][5][slice][b_1];
    let b_1_2 = tile_b[buffer][0][6][slice][b_1];
    let b_1_3 = tile_b[buffer][0][7][slice][b_1];
    sum_0_0 = fma(a_1_0.xxxx, b_1_0, sum_0_0);
    sum_1_0 = fma(a_1_0.yyyy, b_1_0, sum_1_0);
    sum_2_0 = fma(a_1_0.zzzz, b_1_0, sum_2_0);
    sum_3_0 = fma(a_1_0.wwww, b_1_0, sum_3_0);
    sum_0_0 = fma(a_1_1.xxxx, b_1_1, sum_0_0);
    sum_1_0 = fma(a_1_1.yyyy, b_1_1, sum_1_0);
    sum_2_0 = fma(a_1_1.zzzz, b_1_1, sum_2_0);
    sum_3_0 = fma(a_1_1.wwww, b_1_1, sum_3_0);
    sum_0_0 = fma(a_1_2.xxxx, b_1_2, sum_0_0);
    sum_1_0 = fma(a_1_2.yyyy, b_1_2, sum_1_0);
    sum_2_0 = fma(a_1_2.zzzz, b_1_2, sum_2_0);
    sum_3_0 = fma(a_1_2.wwww, b_1_2, sum_3_0);
    sum_0_0 = fma(a_1_3.xxxx, b_1_3, sum_0_0);
    sum_1_0 = fma(a_1_3.yyyy, b_1_3, sum_1_0);
    sum_2_0 = fma(a_1_3.zzzz, b_1_3, sum_2_0);
    sum_3_0 = fma(a_1_3.wwww, b_1_3, sum_3_0);
    let a_2 = ty;
    let a_2_0 = tile_a[buffer][0][8][slice][a_2];
    let a_2_1 = tile_a[buffer][0][9][slice][a_2];
    let a_2_2 = tile_a[buffer][0][10][slice][a_2];
    let a_2_3 = tile_a[buffer][0][11][slice][a_2];
    let b_2 = tx;
    let b_2_0 = tile_b[buffer][0][8][slice][b_2];
    let b_2_1 = tile_b[buffer][0][9][slice][b_2];
    let b_2_2 = tile_b[buffer][0][10][slice][b_2];
    let b_2_3 = tile_b[buffer][0][11][slice][b_2];
    sum_0_0 = fma(a_2_0.xxxx, b_2_0, sum_0_0);
    sum_1_0 = fma(a_2_0.yyyy, b_2_0, sum_1_0);
    sum_2_0 = fma(a_2_0.zzzz, b_2_0, sum_2_0);
    sum_3_0 = fma(a_2_0.wwww, b_2_0, sum_3_0);
    sum_0_0 = fma(a_2_1.xxxx, b_2_1, sum_0_0);
    sum_1_0 = fma(a_2_1.yyyy, b_2_1, sum_1_0);
    sum_2_0 = fma(a_2_1.zzzz, b_2_1, sum_2_0);
    sum_3_0 = fma(a_2_1.wwww, b_2_1, sum_3_0);
    sum_0_0 = fma(a_2_2.xxxx, b_2_2, sum_0_0);
    sum_1_0 = fma(a_2_2.yyyy, b_2_2, sum_1_0);
    sum_2_0 = fma(a_2_2.zzzz, b_2_2, sum_2_0);
    sum_3_0 = fma(a_2_2.wwww, b_2_2, sum_3_0);
    sum_0_0 = fma(a_2_3.xxxx, b_2_3, sum_0_0);
    sum_1_0 = fma(a_2_3.yyyy, b_2_3, sum_1_0);
    sum_2_0 = fma(a_2_3.zzzz, b_2_3, sum_2_0);
    sum_3_0 = fma(a_2_3.wwww, b_2_3, sum_3_0);
    let a_3 = ty;
    let a_3_0 = tile_a[buffer][0][12][slice][a_3];
    let a_3_1 = tile_a[buffer][0][13][slice][a_3];
    let a_3_2 = tile_a[buffer][0][14][slice][a_3];
    let a_3_3 = tile_a[buffer][0][15][slice][a_3];
    let b_3 = tx;
    let b_3_0 = tile_b[buffer][0][12][slice][b_3];
    let b_3_1 = tile_b[buffer][0][13][slice][b_3];
    let b_3_2 = tile_b[buffer][0][14][slice][b_3];
    let b_3_3 = tile_b[buffer][0][15][slice][b_3];
    sum_0_0 = fma(a_3_0.xxxx, b_3_0, sum_0_0);
    sum_1_0 = fma(a_3_0.yyyy, b_3_0, sum_1_0);
    sum_2_0 = fma(a_3_0.zzzz, b_3_0, sum_2_0);
    sum_3_0 = fma(a_3_0.wwww, b_3_0, sum_3_0);
    sum_0_0 = fma(a_3_1.xxxx, b_3_1, sum_0_0);
    sum_1_0 = fma(a_3_1.yyyy, b_3_1, sum_1_0);
    sum_2_0 = fma(a_3_1.zzzz, b_3_1, sum_2_0);
    sum_3_0 = fma(a_3_1.wwww, b_3_1, sum_3_0);
    sum_0_0 = fma(a_3_2.xxxx, b_3_2, sum_0_0);
    sum_1_0 = fma(a_3_2.yyyy, b_3_2, sum_1_0);
    sum_2_0 = fma(a_3_2.zzzz, b_3_2, sum_2_0);
    sum_3_0 = fma(a_3_2.wwww, b_3_2, sum_3_0);
    sum_0_0 = fma(a_3_3.xxxx, b_3_3, sum_0_0);
    sum_1_0 = fma(a_3_3.yyyy, b_3_3, sum_1_0);
    sum_2_0 = fma(a_3_3.zzzz, b_3_3, sum_2_0);
    sum_3_0 = fma(a_3_3.wwww, b_3_3, sum_3_0);
  }

  let first_at = place(first_m, first_n, ty, tx, 0u);
  if (true && is_inside(first_at)) {
    store(layer, true, place(first_m, first_n, ty, tx, 0u), sum_0_0, first_at, sum_0_0);
    store(layer, true, place(first_m, first_n, ty, tx, 1u), sum_1_0, first_at, sum_0_0);
    store(layer, true, place(first_m, first_n, ty, tx, 2u), sum_2_0, first_at, sum_0_0);
    store(layer, true, place(first_m, first_n, ty, tx, 3u), sum_3_0, first_at, sum_0_0);
  }
}

fn read_a_m4(batch: u32, m4: u32, k: u32) -> vec4<f32> {
  let t0 = load_in1_x4(k * 32u + m4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn read_b_n4(batch: u32, k: u32, n4: u32) -> vec4<f32> {
  let t0 = k / 384u;
  let t1 = (n4 / 32u) + t0;
  let t2 = (0u < t1) & (t1 < 129u);
  let t3 = k / 128u;
  let t4 = (n4 % 32u) * 4u + (t3 % 3u);
  let t5 = k % 128u;
  let t6 = select(0u, t5 * 16384u + t0 * 125u + n4 * 4u + t3 - 129u, (t2 & (0u < t4)));
  let t7 = load_in0(t6);
  let t8 = select(0.0f, t7, t2 & (0u < t4));
  let t9 = select(0u, t5 * 16384u + t0 * 125u + n4 * 4u + t3 - 128u, t2);
  let t10 = load_in0(t9);
  let t11 = select(0.0f, t10, t2);
  let t12 = select(0u, t5 * 16384u + t0 * 125u + n4 * 4u + t3 - 127u, t2);
  let t13 = load_in0(t12);
  let t14 = select(0.0f, t13, t2);
  let t15 = select(0u, t5 * 16384u + t0 * 125u + n4 * 4u + t3 - 126u, (t2 & (t4 < 126u)));
  let t16 = load_in0(t15);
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
