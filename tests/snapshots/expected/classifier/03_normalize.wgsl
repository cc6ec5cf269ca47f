// Softmax of each row by a team of 4 threads.
@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let member = thread % 4u;
  let own_row = workgroup_index(group, groups) * 32u + thread / 4u;
  let row = min(own_row, 1u - 1u); // spare threads must still reach the barriers
  let x0 = read_x_k4(row, min(member + 0u, 2u));
  var peaks = vec4(-0x1.fffffep+127f);
  { let k4 = member + 0u; if (k4 < 3u) { let x = x0; peaks = max(peaks, select(vec4(peaks.x), x, vec4(0u, 1u, 2u, 3u) + 4u * k4 < vec4(10u))); } }
  let center = team_max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), thread);
  var sums = vec4(0.0);
  { let k4 = member + 0u; if (k4 < 3u) { let x = x0; sums += select(vec4(0.0), exp(x - center), vec4(0u, 1u, 2u, 3u) + 4u * k4 < vec4(10u)); } }
  let summed = team_sum(dot(sums, vec4(1.0)), thread);
  let total = select(summed, from_bits(0x7fc00000u), is_inf(summed)); // some drivers' exp makes infinity of a NaN
  if (own_row != row) { return; }
  { let k4 = member + 0u; if (k4 < 3u) { let x = x0; write_out_column4(row, k4, exp(x - center) * (1.0 / total)); } }
}

var<workgroup> team_max_parts: array<f32, 144>;

// Joins the values of a team, and gives each member the result.
fn team_max(value: f32, thread: u32) -> f32 {
  var total = value;
  let member = thread % 4u;
  let first = thread / 4u * 4u;
  team_max_parts[first + member] = value;
  workgroupBarrier();
  total = team_max_parts[first];
  total = max(total, team_max_parts[first + 1u]);
  total = max(total, team_max_parts[first + 2u]);
  total = max(total, team_max_parts[first + 3u]);
  return total;
}


var<workgroup> team_sum_parts: array<f32, 144>;

// Joins the values of a team, and gives each member the result.
fn team_sum(value: f32, thread: u32) -> f32 {
  var total = value;
  let member = thread % 4u;
  let first = thread / 4u * 4u;
  team_sum_parts[first + member] = value;
  workgroupBarrier();
  total = team_sum_parts[first];
  total = (total + team_sum_parts[first + 1u]);
  total = (total + team_sum_parts[first + 2u]);
  total = (total + team_sum_parts[first + 3u]);
  return total;
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_x_k4(row: u32, k4: u32) -> vec4<f32> {
  let t0 = load_in0(k4 * 4u);
  let t1 = load_in0(k4 * 4u + 1u);
  let t2 = load_in0(min((k4 * 4u + 2u), 9u));
  let t3 = load_in0(min((k4 * 4u + 3u), 9u));
  return select(vec4<f32>(), vec4(t0, t1, t2, t3), vec4(true, true, k4 < 2u, k4 < 2u));
}

fn write_out_column4(row: u32, column4: u32, value: vec4<f32>) {
  store_out0(column4 * 4u, value.x);
  store_out0(column4 * 4u + 1u, value.y);
  if (column4 < 2u) {
    store_out0(column4 * 4u + 2u, value.z);
  }
  if (column4 < 2u) {
    store_out0(column4 * 4u + 3u, value.w);
  }
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> out0: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// For infinities and NaN. Under fast math, a driver that saw one would drop the select or the maximum that takes it.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }

fn is_inf(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == hidden(0x7f800000u); }
