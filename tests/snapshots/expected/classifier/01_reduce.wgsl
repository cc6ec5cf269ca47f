// Teams of 64 threads each reduce a row.
@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let member = thread / 4u;
  let task = workgroup_index(group, groups) * 4u + thread % 4u;
  let row = task % 32u;
  let part = task / 32u;
  var lanes = vec4(0.0f);
  for (var k4 = part * 64u + member; k4 < 64u && part < 1u; k4 += 64u) {
    let x = read_x_k4(row, k4);
    lanes = vec4((lanes.x + x.x), (lanes.y + x.y), (lanes.z + x.z), (lanes.w + x.w));
  }
  let own = ((lanes.x + lanes.y) + (lanes.z + lanes.w));
  let total = team_total(own, thread);
  if (member == 0u && part < 1u) {
    write_out(row, total);
  }
}

var<workgroup> team_total_parts: array<f32, 288>;

// Joins the values of a team, and gives each member the result.
fn team_total(value: f32, thread: u32) -> f32 {
  var total = value;
  let member = thread / 4u;
  let first = thread % 4u * 64u;
  team_total_parts[first + member] = value;
  workgroupBarrier();
  let second = 256u + first / 8u;
  if (member < 8u) {
    total = team_total_parts[first + member];
    total = (total + team_total_parts[first + member + 8u]);
    total = (total + team_total_parts[first + member + 16u]);
    total = (total + team_total_parts[first + member + 24u]);
    total = (total + team_total_parts[first + member + 32u]);
    total = (total + team_total_parts[first + member + 40u]);
    total = (total + team_total_parts[first + member + 48u]);
    total = (total + team_total_parts[first + member + 56u]);
    team_total_parts[second + member] = total;
  }
  workgroupBarrier();
  total = team_total_parts[second];
  total = (total + team_total_parts[second + 1u]);
  total = (total + team_total_parts[second + 2u]);
  total = (total + team_total_parts[second + 3u]);
  total = (total + team_total_parts[second + 4u]);
  total = (total + team_total_parts[second + 5u]);
  total = (total + team_total_parts[second + 6u]);
  total = (total + team_total_parts[second + 7u]);
  return total;
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_x_k4(row: u32, k4: u32) -> vec4<f32> {
  let t0 = load_in0(k4 * 128u + row);
  let t1 = load_in0(k4 * 128u + row + 32u);
  let t2 = load_in0(k4 * 128u + row + 64u);
  let t3 = load_in0(k4 * 128u + row + 96u);
  return vec4(t0, t1, t2, t3);
}

fn write_out(row: u32, value: f32) {
  store_out0(row, divide(value, 256.0f));
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> out0: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// Division is not correctly rounded, so whole and half quotients are made exact for floor, ceil and round.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  let nearest = round(quotient * 2.0) * 0.5;
  let high = bitcast<f32>(bitcast<u32>(b) & 0xfffff000u); // in halves, the test is exact even where fma is not fused
  return select(quotient, nearest, fma(nearest, b - high, fma(nearest, high, -a)) == 0.0);
}
