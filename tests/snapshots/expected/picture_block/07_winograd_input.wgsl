// Winograd's transform of the input. A thread turns one channel of one tile into tiles[point, tile, channel].

fn fetch_x0(n: u32, y: u32, x: u32, c: u32) -> f32 {
  return read_x0(n, min(y, 127u), min(x, 127u), c);
}

fn is_inside(y: u32, x: u32) -> bool { return (y < 128u) & (x < 128u); }

@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let i = workgroup_index(group, groups) * 128u + thread;
  let plane = 131072u;
  if (i >= plane) { return; }
  let c = i % 128u;
  let tile = 0u + i / 128u;
  let left = tile % 32u * 4u - 1u;
  let top = tile / 32u % 32u * 4u - 1u;
  let n = tile / 1024u;
  let channel = c;
 var fetched_0_0 = 0.0; var fetched_0_1 = 0.0; var fetched_0_2 = 0.0; var fetched_0_3 = 0.0; var fetched_0_4 = 0.0; var fetched_0_5 = 0.0;
 var fetched_1_0 = 0.0; var fetched_1_1 = 0.0; var fetched_1_2 = 0.0; var fetched_1_3 = 0.0; var fetched_1_4 = 0.0; var fetched_1_5 = 0.0;
 var fetched_2_0 = 0.0; var fetched_2_1 = 0.0; var fetched_2_2 = 0.0; var fetched_2_3 = 0.0; var fetched_2_4 = 0.0; var fetched_2_5 = 0.0;
 var fetched_3_0 = 0.0; var fetched_3_1 = 0.0; var fetched_3_2 = 0.0; var fetched_3_3 = 0.0; var fetched_3_4 = 0.0; var fetched_3_5 = 0.0;
 var fetched_4_0 = 0.0; var fetched_4_1 = 0.0; var fetched_4_2 = 0.0; var fetched_4_3 = 0.0; var fetched_4_4 = 0.0; var fetched_4_5 = 0.0;
 var fetched_5_0 = 0.0; var fetched_5_1 = 0.0; var fetched_5_2 = 0.0; var fetched_5_3 = 0.0; var fetched_5_4 = 0.0; var fetched_5_5 = 0.0;
  {
    fetched_0_0 = fetch_x0(n, top + 0u, left + 0u, channel);
    fetched_0_1 = fetch_x0(n, top + 0u, left + 1u, channel);
    fetched_0_2 = fetch_x0(n, top + 0u, left + 2u, channel);
    fetched_0_3 = fetch_x0(n, top + 0u, left + 3u, channel);
    fetched_0_4 = fetch_x0(n, top + 0u, left + 4u, channel);
    fetched_0_5 = fetch_x0(n, top + 0u, left + 5u, channel);
    fetched_1_0 = fetch_x0(n, top + 1u, left + 0u, channel);
    fetched_1_1 = fetch_x0(n, top + 1u, left + 1u, channel);
    fetched_1_2 = fetch_x0(n, top + 1u, left + 2u, channel);
    fetched_1_3 = fetch_x0(n, top + 1u, left + 3u, channel);
    fetched_1_4 = fetch_x0(n, top + 1u, left + 4u, channel);
    fetched_1_5 = fetch_x0(n, top + 1u, left + 5u, channel);
    fetched_2_0 = fetch_x0(n, top + 2u, left + 0u, channel);
    fetched_2_1 = fetch_x0(n, top + 2u, left + 1u, channel);
    fetched_2_2 = fetch_x0(n, top + 2u, left + 2u, channel);
    fetched_2_3 = fetch_x0(n, top + 2u, left + 3u, channel);
    fetched_2_4 = fetch_x0(n, top + 2u, left + 4u, channel);
    fetched_2_5 = fetch_x0(n, top + 2u, left + 5u, channel);
    fetched_3_0 = fetch_x0(n, top + 3u, left + 0u, channel);
    fetched_3_1 = fetch_x0(n, top + 3u, left + 1u, channel);
    fetched_3_2 = fetch_x0(n, top + 3u, left + 2u, channel);
    fetched_3_3 = fetch_x0(n, top + 3u, left + 3u, channel);
    fetched_3_4 = fetch_x0(n, top + 3u, left + 4u, channel);
    fetched_3_5 = fetch_x0(n, top + 3u, left + 5u, channel);
    fetched_4_0 = fetch_x0(n, top + 4u, left + 0u, channel);
    fetched_4_1 = fetch_x0(n, top + 4u, left + 1u, channel);
    fetched_4_2 = fetch_x0(n, top + 4u, left + 2u, channel);
    fetched_4_3 = fetch_x0(n, top + 4u, left + 3u, channel);
    fetched_4_4 = fetch_x0(n, top + 4u, left + 4u, channel);
    fetched_4_5 = fetch_x0(n, top + 4u, left + 5u, channel);
    fetched_5_0 = fetch_x0(n, top + 5u, left + 0u, channel);
    fetched_5_1 = fetch_x0(n, top + 5u, left + 1u, channel);
    fetched_5_2 = fetch_x0(n, top + 5u, left + 2u, channel);
    fetched_5_3 = fetch_x0(n, top + 5u, left + 3u, channel);
    fetched_5_4 = fetch_x0(n, top + 5u, left + 4u, channel);
    fetched_5_5 = fetch_x0(n, top + 5u, left + 5u, channel);
  }
  let x_0_0 = select(0.0, fetched_0_0, is_inside(top + 0u, left + 0u));
  let x_0_1 = select(0.0, fetched_0_1, is_inside(top + 0u, left + 1u));
  let x_0_2 = select(0.0, fetched_0_2, is_inside(top + 0u, left + 2u));
  let x_0_3 = select(0.0, fetched_0_3, is_inside(top + 0u, left + 3u));
  let x_0_4 = select(0.0, fetched_0_4, is_inside(top + 0u, left + 4u));
  let x_0_5 = select(0.0, fetched_0_5, is_inside(top + 0u, left + 5u));
  let x_1_0 = select(0.0, fetched_1_0, is_inside(top + 1u, left + 0u));
  let x_1_1 = select(0.0, fetched_1_1, is_inside(top + 1u, left + 1u));
  let x_1_2 = select(0.0, fetched_1_2, is_inside(top + 1u, left + 2u));
  let x_1_3 = select(0.0, fetched_1_3, is_inside(top + 1u, left + 3u));
  let x_1_4 = select(0.0, fetched_1_4, is_inside(top + 1u, left + 4u));
  let x_1_5 = select(0.0, fetched_1_5, is_inside(top + 1u, left + 5u));
  let x_2_0 = select(0.0, fetched_2_0, is_inside(top + 2u, left + 0u));
  let x_2_1 = select(0.0, fetched_2_1, is_inside(top + 2u, left + 1u));
  let x_2_2 = select(0.0, fetched_2_2, is_inside(top + 2u, left + 2u));
  let x_2_3 = select(0.0, fetched_2_3, is_inside(top + 2u, left + 3u));
  let x_2_4 = select(0.0, fetched_2_4, is_inside(top + 2u, left + 4u));
  let x_2_5 = select(0.0, fetched_2_5, is_inside(top + 2u, left + 5u));
  let x_3_0 = select(0.0, fetched_3_0, is_inside(top + 3u, left + 0u));
  let x_3_1 = select(0.0, fetched_3_1, is_inside(top + 3u, left + 1u));
  let x_3_2 = select(0.0, fetched_3_2, is_inside(top + 3u, left + 2u));
  let x_3_3 = select(0.0, fetched_3_3, is_inside(top + 3u, left + 3u));
  let x_3_4 = select(0.0, fetched_3_4, is_inside(top + 3u, left + 4u));
  let x_3_5 = select(0.0, fetched_3_5, is_inside(top + 3u, left + 5u));
  let x_4_0 = select(0.0, fetched_4_0, is_inside(top + 4u, left + 0u));
  let x_4_1 = select(0.0, fetched_4_1, is_inside(top + 4u, left + 1u));
  let x_4_2 = select(0.0, fetched_4_2, is_inside(top + 4u, left + 2u));
  let x_4_3 = select(0.0, fetched_4_3, is_inside(top + 4u, left + 3u));
  let x_4_4 = select(0.0, fetched_4_4, is_inside(top + 4u, left + 4u));
  let x_4_5 = select(0.0, fetched_4_5, is_inside(top + 4u, left + 5u));
  let x_5_0 = select(0.0, fetched_5_0, is_inside(top + 5u, left + 0u));
  let x_5_1 = select(0.0, fetched_5_1, is_inside(top + 5u, left + 1u));
  let x_5_2 = select(0.0, fetched_5_2, is_inside(top + 5u, left + 2u));
  let x_5_3 = select(0.0, fetched_5_3, is_inside(top + 5u, left + 3u));
  let x_5_4 = select(0.0, fetched_5_4, is_inside(top + 5u, left + 4u));
  let x_5_5 = select(0.0, fetched_5_5, is_inside(top + 5u, left + 5u));
  let half_0_0 = x_0_4 + 0.87890625 * x_0_0 - 2.640625 * x_0_2;
  let half_0_1 = x_0_4 - 1.40625 * x_0_1 - 2.25 * x_0_2 + 0.625 * x_0_3;
  let half_0_2 = x_0_4 + 1.40625 * x_0_1 - 2.25 * x_0_2 - 0.625 * x_0_3;
  let half_0_3 = x_0_4 - 0.5859375 * x_0_1 - 0.390625 * x_0_2 + 1.5 * x_0_3;
  let half_0_4 = x_0_4 + 0.5859375 * x_0_1 - 0.390625 * x_0_2 - 1.5 * x_0_3;
  let half_0_5 = x_0_5 + 0.87890625 * x_0_1 - 2.640625 * x_0_3;
  let half_1_0 = x_1_4 + 0.87890625 * x_1_0 - 2.640625 * x_1_2;
  let half_1_1 = x_1_4 - 1.40625 * x_1_1 - 2.25 * x_1_2 + 0.625 * x_1_3;
  let half_1_2 = x_1_4 + 1.40625 * x_1_1 - 2.25 * x_1_2 - 0.625 * x_1_3;
  let half_1_3 = x_1_4 - 0.5859375 * x_1_1 - 0.390625 * x_1_2 + 1.5 * x_1_3;
  let half_1_4 = x_1_4 + 0.5859375 * x_1_1 - 0.390625 * x_1_2 - 1.5 * x_1_3;
  let half_1_5 = x_1_5 + 0.87890625 * x_1_1 - 2.640625 * x_1_3;
  let half_2_0 = x_2_4 + 0.87890625 * x_2_0 - 2.640625 * x_2_2;
  let half_2_1 = x_2_4 - 1.40625 * x_2_1 - 2.25 * x_2_2 + 0.625 * x_2_3;
  let half_2_2 = x_2_4 + 1.40625 * x_2_1 - 2.25 * x_2_2 - 0.625 * x_2_3;
  let half_2_3 = x_2_4 - 0.5859375 * x_2_1 - 0.390625 * x_2_2 + 1.5 * x_2_3;
  let half_2_4 = x_2_4 + 0.5859375 * x_2_1 - 0.390625 * x_2_2 - 1.5 * x_2_3;
  let half_2_5 = x_2_5 + 0.87890625 * x_2_1 - 2.640625 * x_2_3;
  let half_3_0 = x_3_4 + 0.87890625 * x_3_0 - 2.640625 * x_3_2;
  let half_3_1 = x_3_4 - 1.40625 * x_3_1 - 2.25 * x_3_2 + 0.625 * x_3_3;
  let half_3_2 = x_3_4 + 1.40625 * x_3_1 - 2.25 * x_3_2 - 0.625 * x_3_3;
  let half_3_3 = x_3_4 - 0.5859375 * x_3_1 - 0.390625 * x_3_2 + 1.5 * x_3_3;
  let half_3_4 = x_3_4 + 0.5859375 * x_3_1 - 0.390625 * x_3_2 - 1.5 * x_3_3;
  let half_3_5 = x_3_5 + 0.87890625 * x_3_1 - 2.640625 * x_3_3;
  let half_4_0 = x_4_4 + 0.87890625 * x_4_0 - 2.640625 * x_4_2;
  let half_4_1 = x_4_4 - 1.40625 * x_4_1 - 2.25 * x_4_2 + 0.625 * x_4_3;
  let half_4_2 = x_4_4 + 1.40625 * x_4_1 - 2.25 * x_4_2 - 0.625 * x_4_3;
  let half_4_3 = x_4_4 - 0.5859375 * x_4_1 - 0.390625 * x_4_2 + 1.5 * x_4_3;
  let half_4_4 = x_4_4 + 0.5859375 * x_4_1 - 0.390625 * x_4_2 - 1.5 * x_4_3;
  let half_4_5 = x_4_5 + 0.87890625 * x_4_1 - 2.640625 * x_4_3;
  let half_5_0 = x_5_4 + 0.87890625 * x_5_0 - 2.640625 * x_5_2;
  let half_5_1 = x_5_4 - 1.40625 * x_5_1 - 2.25 * x_5_2 + 0.625 * x_5_3;
  let half_5_2 = x_5_4 + 1.40625 * x_5_1 - 2.25 * x_5_2 - 0.625 * x_5_3;
  let half_5_3 = x_5_4 - 0.5859375 * x_5_1 - 0.390625 * x_5_2 + 1.5 * x_5_3;
  let half_5_4 = x_5_4 + 0.5859375 * x_5_1 - 0.390625 * x_5_2 - 1.5 * x_5_3;
  let half_5_5 = x_5_5 + 0.87890625 * x_5_1 - 2.640625 * x_5_3;
  tiles[0u * plane + i] = half_4_0 + 0.87890625 * half_0_0 - 2.640625 * half_2_0;
  tiles[1u * plane + i] = half_4_1 + 0.87890625 * half_0_1 - 2.640625 * half_2_1;
  tiles[2u * plane + i] = half_4_2 + 0.87890625 * half_0_2 - 2.640625 * half_2_2;
  tiles[3u * plane + i] = half_4_3 + 0.87890625 * half_0_3 - 2.640625 * half_2_3;
  tiles[4u * plane + i] = half_4_4 + 0.87890625 * half_0_4 - 2.640625 * half_2_4;
  tiles[5u * plane + i] = half_4_5 + 0.87890625 * half_0_5 - 2.640625 * half_2_5;
  tiles[6u * plane + i] = half_4_0 - 1.40625 * half_1_0 - 2.25 * half_2_0 + 0.625 * half_3_0;
  tiles[7u * plane + i] = half_4_1 - 1.40625 * half_1_1 - 2.25 * half_2_1 + 0.625 * half_3_1;
  tiles[8u * plane + i] = half_4_2 - 1.40625 * half_1_2 - 2.25 * half_2_2 + 0.625 * half_3_2;
  tiles[9u * plane + i] = half_4_3 - 1.40625 * half_1_3 - 2.25 * half_2_3 + 0.625 * half_3_3;
  tiles[10u * plane + i] = half_4_4 - 1.40625 * half_1_4 - 2.25 * half_2_4 + 0.625 * half_3_4;
  tiles[11u * plane + i] = half_4_5 - 1.40625 * half_1_5 - 2.25 * half_2_5 + 0.625 * half_3_5;
  tiles[12u * plane + i] = half_4_0 + 1.40625 * half_1_0 - 2.25 * half_2_0 - 0.625 * half_3_0;
  tiles[13u * plane + i] = half_4_1 + 1.40625 * half_1_1 - 2.25 * half_2_1 - 0.625 * half_3_1;
  tiles[14u * plane + i] = half_4_2 + 1.40625 * half_1_2 - 2.25 * half_2_2 - 0.625 * half_3_2;
  tiles[15u * plane + i] = half_4_3 + 1.40625 * half_1_3 - 2.25 * half_2_3 - 0.625 * half_3_3;
  tiles[16u * plane + i] = half_4_4 + 1.40625 * half_1_4 - 2.25 * half_2_4 - 0.625 * half_3_4;
  tiles[17u * plane + i] = half_4_5 + 1.40625 * half_1_5 - 2.25 * half_2_5 - 0.625 * half_3_5;
  tiles[18u * plane + i] = half_4_0 - 0.5859375 * half_1_0 - 0.390625 * half_2_0 + 1.5 * half_3_0;
  tiles[19u * plane + i] = half_4_1 - 0.5859375 * half_1_1 - 0.390625 * half_2_1 + 1.5 * half_3_1;
  tiles[20u * plane + i] = half_4_2 - 0.5859375 * half_1_2 - 0.390625 * half_2_2 + 1.5 * half_3_2;
  tiles[21u * plane + i] = half_4_3 - 0.5859375 * half_1_3 - 0.390625 * half_2_3 + 1.5 * half_3_3;
  tiles[22u * plane + i] = half_4_4 - 0.5859375 * half_1_4 - 0.390625 * half_2_4 + 1.5 * half_3_4;
  tiles[23u * plane + i] = half_4_5 - 0.5859375 * half_1_5 - 0.390625 * half_2_5 + 1.5 * half_3_5;
  tiles[24u * plane + i] = half_4_0 + 0.5859375 * half_1_0 - 0.390625 * half_2_0 - 1.5 * half_3_0;
  tiles[25u * plane + i] = half_4_1 + 0.5859375 * half_1_1 - 0.390625 * half_2_1 - 1.5 * half_3_1;
  tiles[26u * plane + i] = half_4_2 + 0.5859375 * half_1_2 - 0.390625 * half_2_2 - 1.5 * half_3_2;
  tiles[27u * plane + i] = half_4_3 + 0.5859375 * half_1_3 - 0.390625 * half_2_3 - 1.5 * half_3_3;
  tiles[28u * plane + i] = half_4_4 + 0.5859375 * half_1_4 - 0.390625 * half_2_4 - 1.5 * half_3_4;
  tiles[29u * plane + i] = half_4_5 + 0.5859375 * half_1_5 - 0.390625 * half_2_5 - 1.5 * half_3_5;
  tiles[30u * plane + i] = half_5_0 + 0.87890625 * half_1_0 - 2.640625 * half_3_0;
  tiles[31u * plane + i] = half_5_1 + 0.87890625 * half_1_1 - 2.640625 * half_3_1;
  tiles[32u * plane + i] = half_5_2 + 0.87890625 * half_1_2 - 2.640625 * half_3_2;
  tiles[33u * plane + i] = half_5_3 + 0.87890625 * half_1_3 - 2.640625 * half_3_3;
  tiles[34u * plane + i] = half_5_4 + 0.87890625 * half_1_4 - 2.640625 * half_3_4;
  tiles[35u * plane + i] = half_5_5 + 0.87890625 * half_1_5 - 2.640625 * half_3_5;
}

fn read_x0(n: u32, y: u32, x: u32, c: u32) -> f32 {
  let t0 = load_in0(c * 16384u + y * 128u + x);
  return t0;
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> tiles: array<f32>;
fn load_in0(i: u32) -> f32 { return in0[i]; }
