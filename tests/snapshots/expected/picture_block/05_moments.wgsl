// A workgroup finds the mean and deviation of one group of channels, from its chunks.
fn work(thread: u32, group: vec3<u32>, groups: vec3<u32>) {
  let task = min(workgroup_index(group, groups), 8u - 1u);
  let n = task / 8u;
  let first = task % 8u * 16u;
  let count = f32(262144u);
  var sum = 0.0;
  for (var i = thread; i < 64u; i += 256u) {
    let part = item(n, first, i);
    sum += part.x * part.y;
  }
  let mean = team_sum(sum, thread) / count;
  var squares = 0.0;
  for (var i = thread; i < 64u; i += 256u) {
    let part = item(n, first, i);
    squares += part.z + part.x * (part.y - mean) * (part.y - mean);
  }
  let variance = team_squares(squares, thread) / count;
  if (thread < 2u) {
    write_out(n, task % 8u, thread, select(mean, inverseSqrt(variance + 1e-05f), thread == 1u));
  }
}

// (count, mean, sum of squared deviations)
fn item(n: u32, first: u32, i: u32) -> vec3<f32> {
  let chunk = n * 4u + i / 16u;
  return partial[chunk * 128u + first + i % 16u].xyz;
}

var<workgroup> team_sum_parts: array<f32, 288>;

// Joins the values of a team, and gives each member the result.
fn team_sum(value: f32, thread: u32) -> f32 {
  var total = value;
  let member = thread % 256u;
  let first = thread / 256u * 256u;
  team_sum_parts[first + member] = value;
  workgroupBarrier();
  let second = 256u + first / 8u;
  if (member < 32u) {
    total = team_sum_parts[first + member];
    total = (total + team_sum_parts[first + member + 32u]);
    total = (total + team_sum_parts[first + member + 64u]);
    total = (total + team_sum_parts[first + member + 96u]);
    total = (total + team_sum_parts[first + member + 128u]);
    total = (total + team_sum_parts[first + member + 160u]);
    total = (total + team_sum_parts[first + member + 192u]);
    total = (total + team_sum_parts[first + member + 224u]);
    team_sum_parts[second + member] = total;
  }
  workgroupBarrier();
  total = team_sum_parts[second];
  total = (total + team_sum_parts[second + 1u]);
  total = (total + team_sum_parts[second + 2u]);
  total = (total + team_sum_parts[second + 3u]);
  total = (total + team_sum_parts[second + 4u]);
  total = (total + team_sum_parts[second + 5u]);
  total = (total + team_sum_parts[second + 6u]);
  total = (total + team_sum_parts[second + 7u]);
  total = (total + team_sum_parts[second + 8u]);
  total = (total + team_sum_parts[second + 9u]);
  total = (total + team_sum_parts[second + 10u]);
  total = (total + team_sum_parts[second + 11u]);
  total = (total + team_sum_parts[second + 12u]);
  total = (total + team_sum_parts[second + 13u]);
  total = (total + team_sum_parts[second + 14u]);
  total = (total + team_sum_parts[second + 15u]);
  total = (total + team_sum_parts[second + 16u]);
  total = (total + team_sum_parts[second + 17u]);
  total = (total + team_sum_parts[second + 18u]);
  total = (total + team_sum_parts[second + 19u]);
  total = (total + team_sum_parts[second + 20u]);
  total = (total + team_sum_parts[second + 21u]);
  total = (total + team_sum_parts[second + 22u]);
  total = (total + team_sum_parts[second + 23u]);
  total = (total + team_sum_parts[second + 24u]);
  total = (total + team_sum_parts[second + 25u]);
  total = (total + team_sum_parts[second + 26u]);
  total = (total + team_sum_parts[second + 27u]);
  total = (total + team_sum_parts[second + 28u]);
  total = (total + team_sum_parts[second + 29u]);
  total = (total + team_sum_parts[second + 30u]);
  total = (total + team_sum_parts[second + 31u]);
  return total;
}

var<workgroup> team_squares_parts: array<f32, 288>;

// Joins the values of a team, and gives each member the result.
fn team_squares(value: f32, thread: u32) -> f32 {
  var total = value;
  let member = thread % 256u;
  let first = thread / 256u * 256u;
  team_squares_parts[first + member] = value;
  workgroupBarrier();
  let second = 256u + first / 8u;
  if (member < 32u) {
    total = team_squares_parts[first + member];
    total = (total + team_squares_parts[first + member + 32u]);
    total = (total + team_squares_parts[first + member + 64u]);
    total = (total + team_squares_parts[first + member + 96u]);
    total = (total + team_squares_parts[first + member + 128u]);
    total = (total + team_squares_parts[first + member + 160u]);
    total = (total + team_squares_parts[first + member + 192u]);
    total = (total + team_squares_parts[first + member + 224u]);
    team_squares_parts[second + member] = total;
  }
  workgroupBarrier();
  total = team_squares_parts[second];
  total = (total + team_squares_parts[second + 1u]);
  total = (total + team_squares_parts[second + 2u]);
  total = (total + team_squares_parts[second + 3u]);
  total = (total + team_squares_parts[second + 4u]);
  total = (total + team_squares_parts[second + 5u]);
  total = (total + team_squares_parts[second + 6u]);
  total = (total + team_squares_parts[second + 7u]);
  total = (total + team_squares_parts[second + 8u]);
  total = (total + team_squares_parts[second + 9u]);
  total = (total + team_squares_parts[second + 10u]);
  total = (total + team_squares_parts[second + 11u]);
  total = (total + team_squares_parts[second + 12u]);
  total = (total + team_squares_parts[second + 13u]);
  total = (total + team_squares_parts[second + 14u]);
  total = (total + team_squares_parts[second + 15u]);
  total = (total + team_squares_parts[second + 16u]);
  total = (total + team_squares_parts[second + 17u]);
  total = (total + team_squares_parts[second + 18u]);
  total = (total + team_squares_parts[second + 19u]);
  total = (total + team_squares_parts[second + 20u]);
  total = (total + team_squares_parts[second + 21u]);
  total = (total + team_squares_parts[second + 22u]);
  total = (total + team_squares_parts[second + 23u]);
  total = (total + team_squares_parts[second + 24u]);
  total = (total + team_squares_parts[second + 25u]);
  total = (total + team_squares_parts[second + 26u]);
  total = (total + team_squares_parts[second + 27u]);
  total = (total + team_squares_parts[second + 28u]);
  total = (total + team_squares_parts[second + 29u]);
  total = (total + team_squares_parts[second + 30u]);
  total = (total + team_squares_parts[second + 31u]);
  return total;
}

@compute @workgroup_size(256)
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

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(n: u32, group: u32, which: u32, value: f32) {
  store_out0(group * 2u + which, value);
}

@group(0) @binding(0) var<storage, read_write> out0: array<f32>;
@group(0) @binding(1) var<storage, read> partial: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> status: atomic<u32>;
struct Sizes {
  s0: u32,
}
@group(0) @binding(3) var<uniform> sizes: Sizes;
fn store_out0(i: u32, value: f32) { out0[i] = value; }
fn report_fault(number: u32) { if (atomicLoad(&status) == 0u) { atomicStore(&status, sizes.s0 + number); } }
