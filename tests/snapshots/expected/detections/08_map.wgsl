// One thread computes one element of the output.
@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i < sizes.s0) { write_out(i); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(i: u32) {
  let t0 = i % 3u;
  var t1 = i32();
  if (t0 < 2u) {
    var t2 = u32();
    if (t0 < 1u) {
      t2 = 0u;
    }
    else {
      let t3 = load_in0(i / 3u);
      let t4 = u32(t3);
      let t5 = u32(floor_div_i32(i32(t4), 5i));
      t2 = t5;
    }
    t1 = i32(t2);
  }
  else {
    let t6 = load_in0(i / 3u);
    let t7 = u32(t6);
    let t8 = load_in1(t7);
    let t9 = u32(floor_div_i32(i32(t7), 5i));
    let t10 = load_in2(t9 * 100u + u32(t8));
    t1 = t10;
  }
  store_out0(i, t1);
}

@group(0) @binding(0) var<storage, read> in0: array<i32>;
@group(0) @binding(1) var<storage, read> in1: array<i32>;
@group(0) @binding(2) var<storage, read> in2: array<i32>;
@group(0) @binding(3) var<storage, read_write> out0: array<i32>;
struct Sizes {
  s0: u32,
}
@group(0) @binding(4) var<uniform> sizes: Sizes;
fn load_in0(i: u32) -> i32 { return in0[i]; }
fn load_in1(i: u32) -> i32 { return in1[i]; }
fn load_in2(i: u32) -> i32 { return in2[i]; }
fn store_out0(i: u32, value: i32) { out0[i] = value; }

// On sizes alone: Vulkan leaves the signed forms undefined for negative operands.
fn divide_i32(a: i32, b: i32) -> i32 {
  let size = i32(u32(abs(a)) / max(u32(abs(b)), 1u));
  return select(select(size, -size, (a < 0) != (b < 0)), 0, b == 0);
}

fn remainder_i32(a: i32, b: i32) -> i32 { return select(a - divide_i32(a, b) * b, 0, b == 0); }

fn floor_div_i32(a: i32, b: i32) -> i32 {
  return divide_i32(a, b) - i32(remainder_i32(a, b) != 0 && (a < 0) != (b < 0));
}
