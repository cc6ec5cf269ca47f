// 1 threads scan a block of a row: each its own stretch, and then the stretches' totals together.
// This dispatch computes the results.
var<workgroup> stretches: array<f32, 256>;

fn join(a: f32, b: f32) -> f32 {
  return a + b;
}

fn item(row: u32, k: u32) -> f32 {
  return read_x(row, k);
}

@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let segment = workgroup_index(group, groups) * 256u + thread / 1u;
  let member = thread % 1u;
  let blocks = max(1u, 1u);
  let row = segment / blocks;
  let block = segment % blocks;
  let first = (block * 1u + member) * 8u;
  let end = select(0u, min(first + 8u, 8u), row < sizes.s0);

  var total = 0.0f;
  for (var k = first; k < end; k++) { total = join(total, item(row, k)); }
  stretches[thread] = total;
  for (var reach = 1u; reach < 1u; reach *= 2u) {
    workgroupBarrier();
    if (member >= reach) { total = join(stretches[thread - reach], total); }
    workgroupBarrier();
    stretches[thread] = total;
  }
  workgroupBarrier();

  var running = 0.0f;
  if (member > 0u) { running = stretches[thread - 1u]; }
  for (var k = first; k < end; k++) {
    running = join(running, item(row, k));
    write_out(row, k, running);
  }
}

fn read_x(i0: u32, i1: u32) -> f32 {
  let t0 = i0 * 8u + i1;
  let t1 = load_in0(t0);
  var t2 = f32();
  if (0i <= t1) {
    let t3 = load_in1(u32(t1));
    t2 = t3;
  }
  else {
    let t4 = load_in2(t0);
    t2 = t4;
  }
  return t2;
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return sizes.first_group + group.y * groups.x + group.x; }

fn write_out(i0: u32, i1: u32, value: f32) {
  store_out0(i0 * 8u + i1, value);
}

@group(0) @binding(0) var<storage, read> in0: array<i32>;
@group(0) @binding(1) var<storage, read> in1: array<f32>;
@group(0) @binding(2) var<storage, read> in2: array<f32>;
@group(0) @binding(3) var<storage, read_write> out0: array<f32>;
struct Sizes {
  s0: u32,
  first_group: u32,
}
@group(0) @binding(4) var<uniform> sizes: Sizes;
fn load_in0(i: u32) -> i32 { return in0[i]; }
fn load_in1(i: u32) -> f32 { return in1[i]; }
fn load_in2(i: u32) -> f32 { return in2[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }
