// One thread computes one element of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < 400u) { write_out(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(i: u32) {
  var t0 = f32();
  if ((i % 4u) < 2u) {
    let t1 = i / 4u;
    let t2 = i % 2u;
    let t3 = load_in0(t1 * 4u + t2);
    let t4 = load_in0(t1 * 4u + t2 + 2u);
    t0 = smaller(t3, t4);
  }
  else {
    let t5 = i / 4u;
    let t6 = i % 2u;
    let t7 = load_in0(t5 * 4u + t6);
    let t8 = load_in0(t5 * 4u + t6 + 2u);
    t0 = larger(t7, t8);
  }
  store_out0(i, t0);
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> out0: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

// WGSL's min and max may drop a NaN, and drivers turn a float comparison and a select into them.
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }

fn larger(a: f32, b: f32) -> f32 { return or_nan(or_nan(max(a, b), a), b); }

fn smaller(a: f32, b: f32) -> f32 { return or_nan(or_nan(min(a, b), a), b); }
