// Normalisation of each row by a team of 64 threads.
@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let member = thread % 64u;
  let own_row = workgroup_index(group, groups) * 2u + thread / 64u;
  let row = min(own_row, 2048u - 1u); // spare threads must still reach the barriers
  let x0 = read_x_k4(row, min(member + 0u, 63u));
  let count = f32(256u);
  var sums = vec4(0.0);
  { let k4 = member + 0u; if (k4 < 64u) { let x = x0; sums += x; } }
  let center = divide(team_sum(dot(sums, vec4(1.0)), thread), count);
  var squares = vec4(0.0);
  { let k4 = member + 0u; if (k4 < 64u) { let x = x0; squares += (x - center) * (x - center); } }
  let scale = inverseSqrt(team_squares(dot(squares, vec4(1.0)), thread) / count + 1e-05f);
  if (own_row != row) { return; }
  { let k4 = member + 0u; if (k4 < 64u) { let x = x0; write_out_column4(row, k4, (x - center) * scale); } }
}

var<workgroup> team_squares_parts: array<f32, 144>;

// Joins the values of a team, and gives each member the result.
fn team_squares(value: f32, thread: u32) -> f32 {
  var total = value;
  let member = thread % 64u;
  let first = thread / 64u * 64u;
  team_squares_parts[first + member] = value;
  workgroupBarrier();
  let second = 128u + first / 8u;
  if (member < 8u) {
    total = team_squares_parts[first + member];
    total = (total + team_squares_parts[first + member + 8u]);
    total = (total + team_squares_parts[first + member + 16u]);
    total = (total + team_squares_parts[first + member + 24u]);
    total = (total + team_squares_parts[first + member + 32u]);
    total = (total + team_squares_parts[first + member + 40u]);
    total = (total + team_squares_parts[first + member + 48u]);
    total = (total + team_squares_parts[first + member + 56u]);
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
  return total;
}

var<workgroup> team_sum_parts: array<f32, 144>;

// Joins the values of a team, and gives each member the result.
fn team_sum(value: f32, thread: u32) -> f32 {
  var total = value;
  let member = thread % 64u;
  let first = thread / 64u * 64u;
  team_sum_parts[first + member] = value;
  workgroupBarrier();
  let second = 128u + first / 8u;
  if (member < 8u) {
    total = team_sum_parts[first + member];
    total = (total + team_sum_parts[first + member + 8u]);
    total = (total + team_sum_parts[first + member + 16u]);
    total = (total + team_sum_parts[first + member + 24u]);
    total = (total + team_sum_parts[first + member + 32u]);
    total = (total + team_sum_parts[first + member + 40u]);
    total = (total + team_sum_parts[first + member + 48u]);
    total = (total + team_sum_parts[first + member + 56u]);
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
  return total;
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_x_k4(row: u32, k4: u32) -> vec4<f32> {
  let t0 = load_in0_x4(row * 64u + k4);
  return vec4(t0.x, t0.y, t0.z, t0.w);
}

fn write_out_column4(row: u32, column4: u32, value: vec4<f32>) {
  let t0 = load_in1_x4(column4);
  store_out0_x4(row * 64u + column4, vec4(value.x * t0.x, value.y * t0.y, value.z * t0.z, value.w * t0.w));
}

@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> out0: array<vec4<f32>>;
fn load_in0_x4(i: u32) -> vec4<f32> { return in0[i]; }
fn load_in1_x4(i: u32) -> vec4<f32> { return in1[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }

// Division is not correctly rounded, so whole and half quotients are made exact for floor, ceil and round.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  let nearest = round(quotient * 2.0) * 0.5;
  let high = bitcast<f32>(bitcast<u32>(b) & 0xfffff000u); // in halves, the test is exact even where fma is not fused
  return select(quotient, nearest, fma(nearest, b - high, fma(nearest, high, -a)) == 0.0);
}
