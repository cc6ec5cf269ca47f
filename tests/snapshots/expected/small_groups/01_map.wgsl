// One thread computes one element of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 256u) { write_out(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(i: u32) {
  let t0 = load_in0(i);
  let t1 = i / 16u;
  let t2 = load_in1(t1 * 2u);
  let t3 = load_in1(t1 * 2u + 1u);
  let t4 = load_in2(t1 % 8u);
  store_out0(i, ((settled(t0 - t2) * t3) * t4) + t4);
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read> in1: array<f32>;
@group(0) @binding(2) var<storage, read> in2: array<f32>;
@group(0) @binding(3) var<storage, read_write> out0: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn load_in1(i: u32) -> f32 { return in1[i]; }
fn load_in2(i: u32) -> f32 { return in2[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// A driver may rewrite arithmetic by the rules of real numbers, but not across this.
fn settled(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | hidden(0u)); }
