// Joins what 2 workgroups found, each over its share of the keys.
fn work(thread: u32, group: vec3<u32>, groups: vec3<u32>) {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i >= 131072u) { return; }
  let row = i / 4u;
  let c4 = i % 4u;
  let first = row * 10u;
  var peak = -0x1.fffffep+127f;
  let part0 = partial[first + 4u];
  peak = max(peak, part0.y);
  let part1 = partial[first + 9u];
  peak = max(peak, part1.y);
  var sum = vec4(0.0);
  var total = 0.0;
  let weight0 = exp(part0.y - peak);
  sum += weight0 * partial[first + 0u + c4];
  total += weight0 * part0.x;
  let weight1 = exp(part1.y - peak);
  sum += weight1 * partial[first + 5u + c4];
  total += weight1 * part1.x;
  let query = row / 8u;
  write_out_channel4(query / 4096u, query % 4096u, row % 8u, c4, sum * (1.0 / total));
}

@compute @workgroup_size(64)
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

fn write_out_channel4(batch: u32, query: u32, head: u32, channel4: u32, value: vec4<f32>) {
  store_out0_x4(head * 16384u + query * 4u + channel4, vec4(value.x, value.y, value.z, value.w));
}

@group(0) @binding(0) var<storage, read_write> out0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> partial: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> status: atomic<u32>;
struct Sizes {
  s0: u32,
  first_group: u32,
}
@group(0) @binding(3) var<uniform> sizes: Sizes;
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }
fn report_fault(number: u32) { if (atomicLoad(&status) == 0u) { atomicStore(&status, sizes.s0 + number); } }
