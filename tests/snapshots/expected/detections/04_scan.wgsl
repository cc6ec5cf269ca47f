// 2 threads scan a block of a row: each its own stretch, and then the stretches' totals together.
// This dispatch computes the results.
var<workgroup> stretches: array<i32, 256>;

fn join(a: i32, b: i32) -> i32 {
  return a + b;
}

fn item(row: u32, k: u32) -> i32 {
  return read_x(row, k);
}

@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let segment = workgroup_index(group, groups) * 128u + thread / 2u;
  let member = thread % 2u;
  let blocks = max(1u, 1u);
  let row = segment / blocks;
  let block = segment % blocks;
  let first = (block * 2u + member) * 8u;
  let end = select(0u, min(first + 8u, 10u), row < 1u);

  var total = 0i;
  for (var k = first; k < end; k++) { total = join(total, item(row, k)); }
  stretches[thread] = total;
  for (var reach = 1u; reach < 2u; reach *= 2u) {
    workgroupBarrier();
    if (member >= reach) { total = join(stretches[thread - reach], total); }
    workgroupBarrier();
    stretches[thread] = total;
  }
  workgroupBarrier();

  var running = 0i;
  if (member > 0u) { running = stretches[thread - 1u]; }
  for (var k = first; k < end; k++) {
    running = join(running, item(row, k));
    write_out(row, k, running);
  }
}

fn read_x(i0: u32, i1: u32) -> i32 {
  let t0 = load_in0(i1);
  return i32(bool(t0));
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(i0: u32, i1: u32, value: i32) {
  store_out0(i1, value);
}

@group(0) @binding(0) var<storage, read> in0: array<i32>;
@group(0) @binding(1) var<storage, read_write> out0: array<i32>;
fn load_in0(i: u32) -> i32 { return in0[i]; }
fn store_out0(i: u32, value: i32) { out0[i] = value; }
