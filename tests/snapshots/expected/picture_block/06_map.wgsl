// One thread computes four elements of the output.
@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 256u + thread;
  if (i < 524288u) { write_out_i4(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out_i4(i4: u32) {
  let t0 = load_in0_x4(i4);
  let t1 = i4 / 65536u;
  let t2 = load_in1(t1 * 2u);
  let t3 = load_in1(t1 * 2u + 1u);
  let t4 = load_in2(i4 / 4096u);
  store_out0_x4(i4, vec4(((settled(t0.x - t2) * t3) * t4) + t4, ((settled(t0.y - t2) * t3) * t4) + t4, ((settled(t0.z - t2) * t3) * t4) + t4, ((settled(t0.w - t2) * t3) * t4) + t4));
}

@group(0) @binding(0) var<storage, read> in0: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in1: array<f32>;
@group(0) @binding(2) var<storage, read> in2: array<f32>;
@group(0) @binding(3) var<storage, read_write> out0: array<vec4<f32>>;
fn load_in0_x4(i: u32) -> vec4<f32> { return in0[i]; }
fn load_in1(i: u32) -> f32 { return in1[i]; }
fn load_in2(i: u32) -> f32 { return in2[i]; }
fn store_out0_x4(i: u32, value: vec4<f32>) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// A driver may rewrite arithmetic by the rules of real numbers, but not across this.
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | hidden(0u)); }
