// One thread computes four elements of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 8u) { write_out_i4(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out_i4(i4: u32) {
  var t0 = 0.0f;
  var t1 = 0.0f;
  var t2 = 0.0f;
  var t3 = 0.0f;
  for (var r0_0 = 0u; r0_0 < 256u; r0_0++) {
    let t4 = load_in0_x4(r0_0 * 8u + i4);
    t0 = t0 + t4.x;
    t1 = t1 + t4.y;
    t2 = t2 + t4.z;
    t3 = t3 + t4.w;
  }
  store_out0_x4(i4, vec4(divide(t0, 256.0f), divide(t1, 256.0f), divide(t2, 256.0f), divide(t3, 256.0f)));
}

@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> out0: array<vec4<f32>>;
fn load_in0_x4(i: u32) -> vec4<f32> { return in0[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }

// Division is not correctly rounded, so whole and half quotients are made exact for floor, ceil and round.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  let nearest = round(quotient * 2.0) * 0.5;
  let high = bitcast<f32>(bitcast<u32>(b) & 0xfffff000u); // in halves, the test is exact even where fma is not fused
  return select(quotient, nearest, fma(nearest, b - high, fma(nearest, high, -a)) == 0.0);
}
