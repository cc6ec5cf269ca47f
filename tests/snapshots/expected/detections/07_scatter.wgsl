// A thread joins one update into its place.
@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let j = workgroup_index(group, groups) * 256u + thread;
  if (j >= 10u) { return; }
  let place = u32(read_place(j));
  if (place >= sizes.s0) { return; }
  let update = read_update(j);
  atomicMax(&out0[place], update);
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_place(i0: u32) -> i32 {
  let t0 = load_in0(i0);
  var t1 = i32();
  if (bool(t0)) {
    let t2 = load_in1(i0);
    t1 = t2 - 1i;
  }
  else {
    t1 = i32(-1);
  }
  return t1;
}

fn read_update(i0: u32) -> i32 {
  return i32(i0);
}

@group(0) @binding(0) var<storage, read> in0: array<i32>;
@group(0) @binding(1) var<storage, read> in1: array<i32>;
@group(0) @binding(2) var<storage, read_write> out0: array<atomic<i32>>;
struct Sizes {
  s0: u32,
}
@group(0) @binding(3) var<uniform> sizes: Sizes;
fn load_in0(i: u32) -> i32 { return in0[i]; }
fn load_in1(i: u32) -> i32 { return in1[i]; }
