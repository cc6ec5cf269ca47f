// Joins what 16 workgroups found, each over its share of the keys.
fn work(thread: u32, group: vec3<u32>, groups: vec3<u32>) {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i >= 16u) { return; }
  let row = i / 4u;
  let c4 = i % 4u;
  let first = row * 80u;
  var peak = -0x1.fffffep+127f;
  let part0 = partial[first + 4u];
  peak = max(peak, part0.y);
  let part1 = partial[first + 9u];
  peak = max(peak, part1.y);
  let part2 = partial[first + 14u];
  peak = max(peak, part2.y);
  let part3 = partial[first + 19u];
  peak = max(peak, part3.y);
  let part4 = partial[first + 24u];
  peak = max(peak, part4.y);
  let part5 = partial[first + 29u];
  peak = max(peak, part5.y);
  let part6 = partial[first + 34u];
  peak = max(peak, part6.y);
  let part7 = partial[first + 39u];
  peak = max(peak, part7.y);
  let part8 = partial[first + 44u];
  peak = max(peak, part8.y);
  let part9 = partial[first + 49u];
  peak = max(peak, part9.y);
  let part10 = partial[first + 54u];
  peak = max(peak, part10.y);
  let part11 = partial[first + 59u];
  peak = max(peak, part11.y);
  let part12 = partial[first + 64u];
  peak = max(peak, part12.y);
  let part13 = partial[first + 69u];
  peak = max(peak, part13.y);
  let part14 = partial[first + 74u];
  peak = max(peak, part14.y);
  let part15 = partial[first + 79u];
  peak = max(peak, part15.y);
  var sum = vec4(0.0);
  var total = 0.0;
  let weight0 = exp(part0.y - peak);
  sum += weight0 * partial[first + 0u + c4];
  total += weight0 * part0.x;
  let weight1 = exp(part1.y - peak);
  sum += weight1 * partial[first + 5u + c4];
  total += weight1 * part1.x;
  let weight2 = exp(part2.y - peak);
  sum += weight2 * partial[first + 10u + c4];
  total += weight2 * part2.x;
  let weight3 = exp(part3.y - peak);
  sum += weight3 * partial[first + 15u + c4];
  total += weight3 * part3.x;
  let weight4 = exp(part4.y - peak);
  sum += weight4 * partial[first + 20u + c4];
  total += weight4 * part4.x;
  let weight5 = exp(part5.y - peak);
  sum += weight5 * partial[first + 25u + c4];
  total += weight5 * part5.x;
  let weight6 = exp(part6.y - peak);
  sum += weight6 * partial[first + 30u + c4];
  total += weight6 * part6.x;
  let weight7 = exp(part7.y - peak);
  sum += weight7 * partial[first + 35u + c4];
  total += weight7 * part7.x;
  let weight8 = exp(part8.y - peak);
  sum += weight8 * partial[first + 40u + c4];
  total += weight8 * part8.x;
  let weight9 = exp(part9.y - peak);
  sum += weight9 * partial[first + 45u + c4];
  total += weight9 * part9.x;
  let weight10 = exp(part10.y - peak);
  sum += weight10 * partial[first + 50u + c4];
  total += weight10 * part10.x;
  let weight11 = exp(part11.y - peak);
  sum += weight11 * partial[first + 55u + c4];
  total += weight11 * part11.x;
  let weight12 = exp(part12.y - peak);
  sum += weight12 * partial[first + 60u + c4];
  total += weight12 * part12.x;
  let weight13 = exp(part13.y - peak);
  sum += weight13 * partial[first + 65u + c4];
  total += weight13 * part13.x;
  let weight14 = exp(part14.y - peak);
  sum += weight14 * partial[first + 70u + c4];
  total += weight14 * part14.x;
  let weight15 = exp(part15.y - peak);
  sum += weight15 * partial[first + 75u + c4];
  total += weight15 * part15.x;
  let query = row / 4u;
  write_out_channel4(query / 1u, query % 1u, row % 4u, c4, sum * (1.0 / total));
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
  store_out0_x4(head * 4u + channel4, vec4(value.x, value.y, value.z, value.w));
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
