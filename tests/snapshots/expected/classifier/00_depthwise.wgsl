// A depthwise convolution. A thread computes 1 x 1 positions of 1 channel(s), and reads each input once.

fn fetch_x(n: u32, y: u32, x: u32, c: u32) -> f32 {
  return read_x(n, min(y, 15u), min(x, 15u), c);
}

fn is_inside(y: u32, x: u32) -> bool { return (y < 16u) & (x < 16u); }

@compute @workgroup_size(64)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i >= 8192u) { return; }
  let c = i % 32u;
  let block = i / 32u;
  let x = block % 16u * 1u;
  let y = block / 16u % 16u * 1u;
  let n = block / 16u / 16u;
  let top = y * 1u - 1u;
  let left = x * 1u - 1u;
  var sum_0_0 = f32();
  let w_0_0 = read_w(0u, 0u, c);
  let w_0_1 = read_w(0u, 1u, c);
  let w_0_2 = read_w(0u, 2u, c);
  let w_1_0 = read_w(1u, 0u, c);
  let w_1_1 = read_w(1u, 1u, c);
  let w_1_2 = read_w(1u, 2u, c);
  let w_2_0 = read_w(2u, 0u, c);
  let w_2_1 = read_w(2u, 1u, c);
  let w_2_2 = read_w(2u, 2u, c);
  {
    let fetched_0 = fetch_x(n, top + 0u, left + 0u, c);
    let fetched_1 = fetch_x(n, top + 0u, left + 1u, c);
    let fetched_2 = fetch_x(n, top + 0u, left + 2u, c);
    let x_0 = select(f32(), fetched_0, is_inside(top + 0u, left + 0u));
    let x_1 = select(f32(), fetched_1, is_inside(top + 0u, left + 1u));
    let x_2 = select(f32(), fetched_2, is_inside(top + 0u, left + 2u));
    sum_0_0 = fma(x_0, w_0_0, sum_0_0);
    sum_0_0 = fma(x_1, w_0_1, sum_0_0);
    sum_0_0 = fma(x_2, w_0_2, sum_0_0);
  }
  {
    let fetched_0 = fetch_x(n, top + 1u, left + 0u, c);
    let fetched_1 = fetch_x(n, top + 1u, left + 1u, c);
    let fetched_2 = fetch_x(n, top + 1u, left + 2u, c);
    let x_0 = select(f32(), fetched_0, is_inside(top + 1u, left + 0u));
    let x_1 = select(f32(), fetched_1, is_inside(top + 1u, left + 1u));
    let x_2 = select(f32(), fetched_2, is_inside(top + 1u, left + 2u));
    sum_0_0 = fma(x_0, w_1_0, sum_0_0);
    sum_0_0 = fma(x_1, w_1_1, sum_0_0);
    sum_0_0 = fma(x_2, w_1_2, sum_0_0);
  }
  {
    let fetched_0 = fetch_x(n, top + 2u, left + 0u, c);
    let fetched_1 = fetch_x(n, top + 2u, left + 1u, c);
    let fetched_2 = fetch_x(n, top + 2u, left + 2u, c);
    let x_0 = select(f32(), fetched_0, is_inside(top + 2u, left + 0u));
    let x_1 = select(f32(), fetched_1, is_inside(top + 2u, left + 1u));
    let x_2 = select(f32(), fetched_2, is_inside(top + 2u, left + 2u));
    sum_0_0 = fma(x_0, w_2_0, sum_0_0);
    sum_0_0 = fma(x_1, w_2_1, sum_0_0);
    sum_0_0 = fma(x_2, w_2_2, sum_0_0);
  }
  write_out(n, y + 0u, x + 0u, c, sum_0_0);
}

fn read_x(n: u32, y: u32, x: u32, c: u32) -> f32 {
  let t0 = load_in0(c * 256u + y * 16u + x);
  return t0;
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_w(ky: u32, kx: u32, c: u32) -> f32 {
  let t0 = load_in1(ky * 96u + kx * 32u + c);
  return t0;
}

fn write_out(n: u32, y: u32, x: u32, c: u32, value: f32) {
  store_out0(y * 512u + x * 32u + c, rectified(value));
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read> in1: array<f32>;
@group(0) @binding(2) var<storage, read_write> out0: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn load_in1(i: u32) -> f32 { return in1[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// The floats from -0 to minus infinity are the lowest integers.
fn rectified(x: f32) -> f32 { return select(x, 0.0, bitcast<i32>(x) <= -0x800000); }
