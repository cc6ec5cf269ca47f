// One thread computes four elements of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 2048u) { write_out_i4(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out_i4(i4: u32) {
  var t0 = 0.0f;
  var t1 = 0.0f;
  var t2 = 0.0f;
  var t3 = 0.0f;
  for (var r0_0 = 0u; r0_0 < 3u; r0_0++) {
    for (var r0_1 = 0u; r0_1 < 3u; r0_1++) {
      let t4 = (i4 / 128u) + r0_0;
      let t5 = i4 / 8u;
      let t6 = r0_1 + (t5 % 16u);
      let t7 = (((0u < t4) & (t4 < 17u)) & (0u < t6)) & (t6 < 17u);
      var t8 = f32();
      var t9 = f32();
      var t10 = f32();
      var t11 = f32();
      if (t7) {
        let t12 = i4 % 8u;
        let t13 = load_in0(t12 * 1024u + r0_0 * 16u + r0_1 + t5 - 17u);
        let t14 = load_in0(t12 * 1024u + r0_0 * 16u + r0_1 + t5 + 239u);
        let t15 = load_in0(t12 * 1024u + r0_0 * 16u + r0_1 + t5 + 495u);
        let t16 = load_in0(t12 * 1024u + r0_0 * 16u + r0_1 + t5 + 751u);
        t8 = t13;
        t9 = t14;
        t10 = t15;
        t11 = t16;
      }
      else {
        t8 = 0.0f;
        t9 = 0.0f;
        t10 = 0.0f;
        t11 = 0.0f;
      }
      let t17 = i4 % 8u;
      let t18 = load_in1_x4(r0_0 * 24u + r0_1 * 8u + t17);
      t0 = t0 + (t8 * t18.x);
      t1 = t1 + (t9 * t18.y);
      t2 = t2 + (t10 * t18.z);
      t3 = t3 + (t11 * t18.w);
    }
  }
  store_out0_x4(i4, vec4(rectified(t0), rectified(t1), rectified(t2), rectified(t3)));
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read> in1: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> out0: array<vec4<f32>>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn load_in1_x4(i: u32) -> vec4<f32> { return in1[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }

// The floats from -0 to minus infinity are the lowest integers.
fn rectified(x: f32) -> f32 { return select(x, 0.0, bitcast<i32>(x) <= -0x800000); }
