// Winograd's transform back. A thread turns one channel of products[point, tile, channel] into a tile of the output.
@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  hidden_zero = groups.z - 1u;
  let i = workgroup_index(group, groups) * 128u + thread;
  if (i >= 61952u) { return; }
  let c = i % 128u;
  let tile = 0u + i / 128u;
  let x = tile % 22u * 6u;
  let y = tile / 22u % 22u * 6u;
  let n = tile / 484u;
  let plane = 61952u;
  let at = i / 128u * 128u + c;
  let p_0_0 = products[0u * plane + at];
  let p_0_1 = products[1u * plane + at];
  let p_0_2 = products[2u * plane + at];
  let p_0_3 = products[3u * plane + at];
  let p_0_4 = products[4u * plane + at];
  let p_0_5 = products[5u * plane + at];
  let p_0_6 = products[6u * plane + at];
  let p_0_7 = products[7u * plane + at];
  let p_1_0 = products[8u * plane + at];
  let p_1_1 = products[9u * plane + at];
  let p_1_2 = products[10u * plane + at];
  let p_1_3 = products[11u * plane + at];
  let p_1_4 = products[12u * plane + at];
  let p_1_5 = products[13u * plane + at];
  let p_1_6 = products[14u * plane + at];
  let p_1_7 = products[15u * plane + at];
  let p_2_0 = products[16u * plane + at];
  let p_2_1 = products[17u * plane + at];
  let p_2_2 = products[18u * plane + at];
  let p_2_3 = products[19u * plane + at];
  let p_2_4 = products[20u * plane + at];
  let p_2_5 = products[21u * plane + at];
  let p_2_6 = products[22u * plane + at];
  let p_2_7 = products[23u * plane + at];
  let p_3_0 = products[24u * plane + at];
  let p_3_1 = products[25u * plane + at];
  let p_3_2 = products[26u * plane + at];
  let p_3_3 = products[27u * plane + at];
  let p_3_4 = products[28u * plane + at];
  let p_3_5 = products[29u * plane + at];
  let p_3_6 = products[30u * plane + at];
  let p_3_7 = products[31u * plane + at];
  let p_4_0 = products[32u * plane + at];
  let p_4_1 = products[33u * plane + at];
  let p_4_2 = products[34u * plane + at];
  let p_4_3 = products[35u * plane + at];
  let p_4_4 = products[36u * plane + at];
  let p_4_5 = products[37u * plane + at];
  let p_4_6 = products[38u * plane + at];
  let p_4_7 = products[39u * plane + at];
  let p_5_0 = products[40u * plane + at];
  let p_5_1 = products[41u * plane + at];
  let p_5_2 = products[42u * plane + at];
  let p_5_3 = products[43u * plane + at];
  let p_5_4 = products[44u * plane + at];
  let p_5_5 = products[45u * plane + at];
  let p_5_6 = products[46u * plane + at];
  let p_5_7 = products[47u * plane + at];
  let p_6_0 = products[48u * plane + at];
  let p_6_1 = products[49u * plane + at];
  let p_6_2 = products[50u * plane + at];
  let p_6_3 = products[51u * plane + at];
  let p_6_4 = products[52u * plane + at];
  let p_6_5 = products[53u * plane + at];
  let p_6_6 = products[54u * plane + at];
  let p_6_7 = products[55u * plane + at];
  let p_7_0 = products[56u * plane + at];
  let p_7_1 = products[57u * plane + at];
  let p_7_2 = products[58u * plane + at];
  let p_7_3 = products[59u * plane + at];
  let p_7_4 = products[60u * plane + at];
  let p_7_5 = products[61u * plane + at];
  let p_7_6 = products[62u * plane + at];
  let p_7_7 = products[63u * plane + at];
  let half_0_0 = p_0_0 + p_0_1 + p_0_2 + p_0_3 + p_0_4 + p_0_5 + p_0_6;
  let half_0_1 = p_0_3 + 0.5 * p_0_1 - 0.5 * p_0_2 - p_0_4 + 2.0 * p_0_5 - 2.0 * p_0_6;
  let half_0_2 = p_0_3 + p_0_4 + 0.25 * p_0_1 + 0.25 * p_0_2 + 4.0 * p_0_5 + 4.0 * p_0_6;
  let half_0_3 = p_0_3 + 0.125 * p_0_1 - 0.125 * p_0_2 - p_0_4 + 8.0 * p_0_5 - 8.0 * p_0_6;
  let half_0_4 = p_0_3 + p_0_4 + 0.0625 * p_0_1 + 0.0625 * p_0_2 + 16.0 * p_0_5 + 16.0 * p_0_6;
  let half_0_5 = p_0_3 + p_0_7 + 0.03125 * p_0_1 - 0.03125 * p_0_2 - p_0_4 + 32.0 * p_0_5 - 32.0 * p_0_6;
  let half_1_0 = p_1_0 + p_1_1 + p_1_2 + p_1_3 + p_1_4 + p_1_5 + p_1_6;
  let half_1_1 = p_1_3 + 0.5 * p_1_1 - 0.5 * p_1_2 - p_1_4 + 2.0 * p_1_5 - 2.0 * p_1_6;
  let half_1_2 = p_1_3 + p_1_4 + 0.25 * p_1_1 + 0.25 * p_1_2 + 4.0 * p_1_5 + 4.0 * p_1_6;
  let half_1_3 = p_1_3 + 0.125 * p_1_1 - 0.125 * p_1_2 - p_1_4 + 8.0 * p_1_5 - 8.0 * p_1_6;
  let half_1_4 = p_1_3 + p_1_4 + 0.0625 * p_1_1 + 0.0625 * p_1_2 + 16.0 * p_1_5 + 16.0 * p_1_6;
  let half_1_5 = p_1_3 + p_1_7 + 0.03125 * p_1_1 - 0.03125 * p_1_2 - p_1_4 + 32.0 * p_1_5 - 32.0 * p_1_6;
  let half_2_0 = p_2_0 + p_2_1 + p_2_2 + p_2_3 + p_2_4 + p_2_5 + p_2_6;
  let half_2_1 = p_2_3 + 0.5 * p_2_1 - 0.5 * p_2_2 - p_2_4 + 2.0 * p_2_5 - 2.0 * p_2_6;
  let half_2_2 = p_2_3 + p_2_4 + 0.25 * p_2_1 + 0.25 * p_2_2 + 4.0 * p_2_5 + 4.0 * p_2_6;
  let half_2_3 = p_2_3 + 0.125 * p_2_1 - 0.125 * p_2_2 - p_2_4 + 8.0 * p_2_5 - 8.0 * p_2_6;
  let half_2_4 = p_2_3 + p_2_4 + 0.0625 * p_2_1 + 0.0625 * p_2_2 + 16.0 * p_2_5 + 16.0 * p_2_6;
  let half_2_5 = p_2_3 + p_2_7 + 0.03125 * p_2_1 - 0.03125 * p_2_2 - p_2_4 + 32.0 * p_2_5 - 32.0 * p_2_6;
  let half_3_0 = p_3_0 + p_3_1 + p_3_2 + p_3_3 + p_3_4 + p_3_5 + p_3_6;
  let half_3_1 = p_3_3 + 0.5 * p_3_1 - 0.5 * p_3_2 - p_3_4 + 2.0 * p_3_5 - 2.0 * p_3_6;
  let half_3_2 = p_3_3 + p_3_4 + 0.25 * p_3_1 + 0.25 * p_3_2 + 4.0 * p_3_5 + 4.0 * p_3_6;
  let half_3_3 = p_3_3 + 0.125 * p_3_1 - 0.125 * p_3_2 - p_3_4 + 8.0 * p_3_5 - 8.0 * p_3_6;
  let half_3_4 = p_3_3 + p_3_4 + 0.0625 * p_3_1 + 0.0625 * p_3_2 + 16.0 * p_3_5 + 16.0 * p_3_6;
  let half_3_5 = p_3_3 + p_3_7 + 0.03125 * p_3_1 - 0.03125 * p_3_2 - p_3_4 + 32.0 * p_3_5 - 32.0 * p_3_6;
  let half_4_0 = p_4_0 + p_4_1 + p_4_2 + p_4_3 + p_4_4 + p_4_5 + p_4_6;
  let half_4_1 = p_4_3 + 0.5 * p_4_1 - 0.5 * p_4_2 - p_4_4 + 2.0 * p_4_5 - 2.0 * p_4_6;
  let half_4_2 = p_4_3 + p_4_4 + 0.25 * p_4_1 + 0.25 * p_4_2 + 4.0 * p_4_5 + 4.0 * p_4_6;
  let half_4_3 = p_4_3 + 0.125 * p_4_1 - 0.125 * p_4_2 - p_4_4 + 8.0 * p_4_5 - 8.0 * p_4_6;
  let half_4_4 = p_4_3 + p_4_4 + 0.0625 * p_4_1 + 0.0625 * p_4_2 + 16.0 * p_4_5 + 16.0 * p_4_6;
  let half_4_5 = p_4_3 + p_4_7 + 0.03125 * p_4_1 - 0.03125 * p_4_2 - p_4_4 + 32.0 * p_4_5 - 32.0 * p_4_6;
  let half_5_0 = p_5_0 + p_5_1 + p_5_2 + p_5_3 + p_5_4 + p_5_5 + p_5_6;
  let half_5_1 = p_5_3 + 0.5 * p_5_1 - 0.5 * p_5_2 - p_5_4 + 2.0 * p_5_5 - 2.0 * p_5_6;
  let half_5_2 = p_5_3 + p_5_4 + 0.25 * p_5_1 + 0.25 * p_5_2 + 4.0 * p_5_5 + 4.0 * p_5_6;
  let half_5_3 = p_5_3 + 0.125 * p_5_1 - 0.125 * p_5_2 - p_5_4 + 8.0 * p_5_5 - 8.0 * p_5_6;
  let half_5_4 = p_5_3 + p_5_4 + 0.0625 * p_5_1 + 0.0625 * p_5_2 + 16.0 * p_5_5 + 16.0 * p_5_6;
  let half_5_5 = p_5_3 + p_5_7 + 0.03125 * p_5_1 - 0.03125 * p_5_2 - p_5_4 + 32.0 * p_5_5 - 32.0 * p_5_6;
  let half_6_0 = p_6_0 + p_6_1 + p_6_2 + p_6_3 + p_6_4 + p_6_5 + p_6_6;
  let half_6_1 = p_6_3 + 0.5 * p_6_1 - 0.5 * p_6_2 - p_6_4 + 2.0 * p_6_5 - 2.0 * p_6_6;
  let half_6_2 = p_6_3 + p_6_4 + 0.25 * p_6_1 + 0.25 * p_6_2 + 4.0 * p_6_5 + 4.0 * p_6_6;
  let half_6_3 = p_6_3 + 0.125 * p_6_1 - 0.125 * p_6_2 - p_6_4 + 8.0 * p_6_5 - 8.0 * p_6_6;
  let half_6_4 = p_6_3 + p_6_4 + 0.0625 * p_6_1 + 0.0625 * p_6_2 + 16.0 * p_6_5 + 16.0 * p_6_6;
  let half_6_5 = p_6_3 + p_6_7 + 0.03125 * p_6_1 - 0.03125 * p_6_2 - p_6_4 + 32.0 * p_6_5 - 32.0 * p_6_6;
  let half_7_0 = p_7_0 + p_7_1 + p_7_2 + p_7_3 + p_7_4 + p_7_5 + p_7_6;
  let half_7_1 = p_7_3 + 0.5 * p_7_1 - 0.5 * p_7_2 - p_7_4 + 2.0 * p_7_5 - 2.0 * p_7_6;
  let half_7_2 = p_7_3 + p_7_4 + 0.25 * p_7_1 + 0.25 * p_7_2 + 4.0 * p_7_5 + 4.0 * p_7_6;
  let half_7_3 = p_7_3 + 0.125 * p_7_1 - 0.125 * p_7_2 - p_7_4 + 8.0 * p_7_5 - 8.0 * p_7_6;
  let half_7_4 = p_7_3 + p_7_4 + 0.0625 * p_7_1 + 0.0625 * p_7_2 + 16.0 * p_7_5 + 16.0 * p_7_6;
  let half_7_5 = p_7_3 + p_7_7 + 0.03125 * p_7_1 - 0.03125 * p_7_2 - p_7_4 + 32.0 * p_7_5 - 32.0 * p_7_6;
  let sum_0_0 = half_0_0 + half_1_0 + half_2_0 + half_3_0 + half_4_0 + half_5_0 + half_6_0;
  let sum_0_1 = half_0_1 + half_1_1 + half_2_1 + half_3_1 + half_4_1 + half_5_1 + half_6_1;
  let sum_0_2 = half_0_2 + half_1_2 + half_2_2 + half_3_2 + half_4_2 + half_5_2 + half_6_2;
  let sum_0_3 = half_0_3 + half_1_3 + half_2_3 + half_3_3 + half_4_3 + half_5_3 + half_6_3;
  let sum_0_4 = half_0_4 + half_1_4 + half_2_4 + half_3_4 + half_4_4 + half_5_4 + half_6_4;
  let sum_0_5 = half_0_5 + half_1_5 + half_2_5 + half_3_5 + half_4_5 + half_5_5 + half_6_5;
  let sum_1_0 = half_3_0 + 0.5 * half_1_0 - 0.5 * half_2_0 - half_4_0 + 2.0 * half_5_0 - 2.0 * half_6_0;
  let sum_1_1 = half_3_1 + 0.5 * half_1_1 - 0.5 * half_2_1 - half_4_1 + 2.0 * half_5_1 - 2.0 * half_6_1;
  let sum_1_2 = half_3_2 + 0.5 * half_1_2 - 0.5 * half_2_2 - half_4_2 + 2.0 * half_5_2 - 2.0 * half_6_2;
  let sum_1_3 = half_3_3 + 0.5 * half_1_3 - 0.5 * half_2_3 - half_4_3 + 2.0 * half_5_3 - 2.0 * half_6_3;
  let sum_1_4 = half_3_4 + 0.5 * half_1_4 - 0.5 * half_2_4 - half_4_4 + 2.0 * half_5_4 - 2.0 * half_6_4;
  let sum_1_5 = half_3_5 + 0.5 * half_1_5 - 0.5 * half_2_5 - half_4_5 + 2.0 * half_5_5 - 2.0 * half_6_5;
  let sum_2_0 = half_3_0 + half_4_0 + 0.25 * half_1_0 + 0.25 * half_2_0 + 4.0 * half_5_0 + 4.0 * half_6_0;
  let sum_2_1 = half_3_1 + half_4_1 + 0.25 * half_1_1 + 0.25 * half_2_1 + 4.0 * half_5_1 + 4.0 * half_6_1;
  let sum_2_2 = half_3_2 + half_4_2 + 0.25 * half_1_2 + 0.25 * half_2_2 + 4.0 * half_5_2 + 4.0 * half_6_2;
  let sum_2_3 = half_3_3 + half_4_3 + 0.25 * half_1_3 + 0.25 * half_2_3 + 4.0 * half_5_3 + 4.0 * half_6_3;
  let sum_2_4 = half_3_4 + half_4_4 + 0.25 * half_1_4 + 0.25 * half_2_4 + 4.0 * half_5_4 + 4.0 * half_6_4;
  let sum_2_5 = half_3_5 + half_4_5 + 0.25 * half_1_5 + 0.25 * half_2_5 + 4.0 * half_5_5 + 4.0 * half_6_5;
  let sum_3_0 = half_3_0 + 0.125 * half_1_0 - 0.125 * half_2_0 - half_4_0 + 8.0 * half_5_0 - 8.0 * half_6_0;
  let sum_3_1 = half_3_1 + 0.125 * half_1_1 - 0.125 * half_2_1 - half_4_1 + 8.0 * half_5_1 - 8.0 * half_6_1;
  let sum_3_2 = half_3_2 + 0.125 * half_1_2 - 0.125 * half_2_2 - half_4_2 + 8.0 * half_5_2 - 8.0 * half_6_2;
  let sum_3_3 = half_3_3 + 0.125 * half_1_3 - 0.125 * half_2_3 - half_4_3 + 8.0 * half_5_3 - 8.0 * half_6_3;
  let sum_3_4 = half_3_4 + 0.125 * half_1_4 - 0.125 * half_2_4 - half_4_4 + 8.0 * half_5_4 - 8.0 * half_6_4;
  let sum_3_5 = half_3_5 + 0.125 * half_1_5 - 0.125 * half_2_5 - half_4_5 + 8.0 * half_5_5 - 8.0 * half_6_5;
  let sum_4_0 = half_3_0 + half_4_0 + 0.0625 * half_1_0 + 0.0625 * half_2_0 + 16.0 * half_5_0 + 16.0 * half_6_0;
  let sum_4_1 = half_3_1 + half_4_1 + 0.0625 * half_1_1 + 0.0625 * half_2_1 + 16.0 * half_5_1 + 16.0 * half_6_1;
  let sum_4_2 = half_3_2 + half_4_2 + 0.0625 * half_1_2 + 0.0625 * half_2_2 + 16.0 * half_5_2 + 16.0 * half_6_2;
  let sum_4_3 = half_3_3 + half_4_3 + 0.0625 * half_1_3 + 0.0625 * half_2_3 + 16.0 * half_5_3 + 16.0 * half_6_3;
  let sum_4_4 = half_3_4 + half_4_4 + 0.0625 * half_1_4 + 0.0625 * half_2_4 + 16.0 * half_5_4 + 16.0 * half_6_4;
  let sum_4_5 = half_3_5 + half_4_5 + 0.0625 * half_1_5 + 0.0625 * half_2_5 + 16.0 * half_5_5 + 16.0 * half_6_5;
  let sum_5_0 = half_3_0 + half_7_0 + 0.03125 * half_1_0 - 0.03125 * half_2_0 - half_4_0 + 32.0 * half_5_0 - 32.0 * half_6_0;
  let sum_5_1 = half_3_1 + half_7_1 + 0.03125 * half_1_1 - 0.03125 * half_2_1 - half_4_1 + 32.0 * half_5_1 - 32.0 * half_6_1;
  let sum_5_2 = half_3_2 + half_7_2 + 0.03125 * half_1_2 - 0.03125 * half_2_2 - half_4_2 + 32.0 * half_5_2 - 32.0 * half_6_2;
  let sum_5_3 = half_3_3 + half_7_3 + 0.03125 * half_1_3 - 0.03125 * half_2_3 - half_4_3 + 32.0 * half_5_3 - 32.0 * half_6_3;
  let sum_5_4 = half_3_4 + half_7_4 + 0.03125 * half_1_4 - 0.03125 * half_2_4 - half_4_4 + 32.0 * half_5_4 - 32.0 * half_6_4;
  let sum_5_5 = half_3_5 + half_7_5 + 0.03125 * half_1_5 - 0.03125 * half_2_5 - half_4_5 + 32.0 * half_5_5 - 32.0 * half_6_5;
  // Every input of the tile reaches a corner's sum.
  var is_spoilt = !is_finite(sum_0_0 + sum_0_5 + sum_5_0 + sum_5_5);
  var largest = 0.0;
 largest = max(largest, abs(sum_0_0)); largest = max(largest, abs(sum_0_1)); largest = max(largest, abs(sum_0_2)); largest = max(largest, abs(sum_0_3)); largest = max(largest, abs(sum_0_4)); largest = max(largest, abs(sum_0_5));
 largest = max(largest, abs(sum_1_0)); largest = max(largest, abs(sum_1_1)); largest = max(largest, abs(sum_1_2)); largest = max(largest, abs(sum_1_3)); largest = max(largest, abs(sum_1_4)); largest = max(largest, abs(sum_1_5));
 largest = max(largest, abs(sum_2_0)); largest = max(largest, abs(sum_2_1)); largest = max(largest, abs(sum_2_2)); largest = max(largest, abs(sum_2_3)); largest = max(largest, abs(sum_2_4)); largest = max(largest, abs(sum_2_5));
 largest = max(largest, abs(sum_3_0)); largest = max(largest, abs(sum_3_1)); largest = max(largest, abs(sum_3_2)); largest = max(largest, abs(sum_3_3)); largest = max(largest, abs(sum_3_4)); largest = max(largest, abs(sum_3_5));
 largest = max(largest, abs(sum_4_0)); largest = max(largest, abs(sum_4_1)); largest = max(largest, abs(sum_4_2)); largest = max(largest, abs(sum_4_3)); largest = max(largest, abs(sum_4_4)); largest = max(largest, abs(sum_4_5));
 largest = max(largest, abs(sum_5_0)); largest = max(largest, abs(sum_5_1)); largest = max(largest, abs(sum_5_2)); largest = max(largest, abs(sum_5_3)); largest = max(largest, abs(sum_5_4)); largest = max(largest, abs(sum_5_5));
  // A row's worth of sums that are dwarfed by a large one is no accident, and its rounding would swamp them.
  if (largest > 1024.0) {
    let small = largest / 1024.0;
    var dwarfed = 0;
    if (y + 0u < 128u) { dwarfed += i32((abs(sum_0_0) < small) & (x + 0u < 128u)) + i32((abs(sum_0_1) < small) & (x + 1u < 128u)) + i32((abs(sum_0_2) < small) & (x + 2u < 128u)) + i32((abs(sum_0_3) < small) & (x + 3u < 128u)) + i32((abs(sum_0_4) < small) & (x + 4u < 128u)) + i32((abs(sum_0_5) < small) & (x + 5u < 128u)); }
    if (y + 1u < 128u) { dwarfed += i32((abs(sum_1_0) < small) & (x + 0u < 128u)) + i32((abs(sum_1_1) < small) & (x + 1u < 128u)) + i32((abs(sum_1_2) < small) & (x + 2u < 128u)) + i32((abs(sum_1_3) < small) & (x + 3u < 128u)) + i32((abs(sum_1_4) < small) & (x + 4u < 128u)) + i32((abs(sum_1_5) < small) & (x + 5u < 128u)); }
    if (y + 2u < 128u) { dwarfed += i32((abs(sum_2_0) < small) & (x + 0u < 128u)) + i32((abs(sum_2_1) < small) & (x + 1u < 128u)) + i32((abs(sum_2_2) < small) & (x + 2u < 128u)) + i32((abs(sum_2_3) < small) & (x + 3u < 128u)) + i32((abs(sum_2_4) < small) & (x + 4u < 128u)) + i32((abs(sum_2_5) < small) & (x + 5u < 128u)); }
    if (y + 3u < 128u) { dwarfed += i32((abs(sum_3_0) < small) & (x + 0u < 128u)) + i32((abs(sum_3_1) < small) & (x + 1u < 128u)) + i32((abs(sum_3_2) < small) & (x + 2u < 128u)) + i32((abs(sum_3_3) < small) & (x + 3u < 128u)) + i32((abs(sum_3_4) < small) & (x + 4u < 128u)) + i32((abs(sum_3_5) < small) & (x + 5u < 128u)); }
    if (y + 4u < 128u) { dwarfed += i32((abs(sum_4_0) < small) & (x + 0u < 128u)) + i32((abs(sum_4_1) < small) & (x + 1u < 128u)) + i32((abs(sum_4_2) < small) & (x + 2u < 128u)) + i32((abs(sum_4_3) < small) & (x + 3u < 128u)) + i32((abs(sum_4_4) < small) & (x + 4u < 128u)) + i32((abs(sum_4_5) < small) & (x + 5u < 128u)); }
    if (y + 5u < 128u) { dwarfed += i32((abs(sum_5_0) < small) & (x + 0u < 128u)) + i32((abs(sum_5_1) < small) & (x + 1u < 128u)) + i32((abs(sum_5_2) < small) & (x + 2u < 128u)) + i32((abs(sum_5_3) < small) & (x + 3u < 128u)) + i32((abs(sum_5_4) < small) & (x + 4u < 128u)) + i32((abs(sum_5_5) < small) & (x + 5u < 128u)); }
    is_spoilt |= dwarfed >= 6;
  }
  if (is_spoilt) {
    convolve_directly(n, y, x, c);
    return;
  }
  // A position past the edge stores the first one again. A branch would make the epilogue's loads wait in turn.
  write_out(n, y + 0u, x + 0u, c, sum_0_0);
  {
    let inside = (x + 1u < 128u);
    write_out(n, select(y, y + 0u, inside), select(x, x + 1u, inside), c, select(sum_0_0, sum_0_1, inside));
  }
  {
    let inside = (x + 2u < 128u);
    write_out(n, select(y, y + 0u, inside), select(x, x + 2u, inside), c, select(sum_0_0, sum_0_2, inside));
  }
  {
    let inside = (x + 3u < 128u);
    write_out(n, select(y, y + 0u, inside), select(x, x + 3u, inside), c, select(sum_0_0, sum_0_3, inside));
  }
  {
    let inside = (x + 4u < 128u);
    write_out(n, select(y, y + 0u, inside), select(x, x + 4u, inside), c, select(sum_0_0, sum_0_4, inside));
  }
  {
    let inside = (x + 5u < 128u);
    write_out(n, select(y, y + 0u, inside), select(x, x + 5u, inside), c, select(sum_0_0, sum_0_5, inside));
  }
  {
    let inside = (y + 1u < 128u);
    write_out(n, select(y, y + 1u, inside), select(x, x + 0u, inside), c, select(sum_0_0, sum_1_0, inside));
  }
  {
    let inside = (y + 1u < 128u) & (x + 1u < 128u);
    write_out(n, select(y, y + 1u, inside), select(x, x + 1u, inside), c, select(sum_0_0, sum_1_1, inside));
  }
  {
    let inside = (y + 1u < 128u) & (x + 2u < 128u);
    write_out(n, select(y, y + 1u, inside), select(x, x + 2u, inside), c, select(sum_0_0, sum_1_2, inside));
  }
  {
    let inside = (y + 1u < 128u) & (x + 3u < 128u);
    write_out(n, select(y, y + 1u, inside), select(x, x + 3u, inside), c, select(sum_0_0, sum_1_3, inside));
  }
  {
    let inside = (y + 1u < 128u) & (x + 4u < 128u);
    write_out(n, select(y, y + 1u, inside), select(x, x + 4u, inside), c, select(sum_0_0, sum_1_4, inside));
  }
  {
    let inside = (y + 1u < 128u) & (x + 5u < 128u);
    write_out(n, select(y, y + 1u, inside), select(x, x + 5u, inside), c, select(sum_0_0, sum_1_5, inside));
  }
  {
    let inside = (y + 2u < 128u);
    write_out(n, select(y, y + 2u, inside), select(x, x + 0u, inside), c, select(sum_0_0, sum_2_0, inside));
  }
  {
    let inside = (y + 2u < 128u) & (x + 1u < 128u);
    write_out(n, select(y, y + 2u, inside), select(x, x + 1u, inside), c, select(sum_0_0, sum_2_1, inside));
  }
  {
    let inside = (y + 2u < 128u) & (x + 2u < 128u);
    write_out(n, select(y, y + 2u, inside), select(x, x + 2u, inside), c, select(sum_0_0, sum_2_2, inside));
  }
  {
    let inside = (y + 2u < 128u) & (x + 3u < 128u);
    write_out(n, select(y, y + 2u, inside), select(x, x + 3u, inside), c, select(sum_0_0, sum_2_3, inside));
  }
  {
    let inside = (y + 2u < 128u) & (x + 4u < 128u);
    write_out(n, select(y, y + 2u, inside), select(x, x + 4u, inside), c, select(sum_0_0, sum_2_4, inside));
  }
  {
    let inside = (y + 2u < 128u) & (x + 5u < 128u);
    write_out(n, select(y, y + 2u, inside), select(x, x + 5u, inside), c, select(sum_0_0, sum_2_5, inside));
  }
  {
    let inside = (y + 3u < 128u);
    write_out(n, select(y, y + 3u, inside), select(x, x + 0u, inside), c, select(sum_0_0, sum_3_0, inside));
  }
  {
    let inside = (y + 3u < 128u) & (x + 1u < 128u);
    write_out(n, select(y, y + 3u, inside), select(x, x + 1u, inside), c, select(sum_0_0, sum_3_1, inside));
  }
  {
    let inside = (y + 3u < 128u) & (x + 2u < 128u);
    write_out(n, select(y, y + 3u, inside), select(x, x + 2u, inside), c, select(sum_0_0, sum_3_2, inside));
  }
  {
    let inside = (y + 3u < 128u) & (x + 3u < 128u);
    write_out(n, select(y, y + 3u, inside), select(x, x + 3u, inside), c, select(sum_0_0, sum_3_3, inside));
  }
  {
    let inside = (y + 3u < 128u) & (x + 4u < 128u);
    write_out(n, select(y, y + 3u, inside), select(x, x + 4u, inside), c, select(sum_0_0, sum_3_4, inside));
  }
  {
    let inside = (y + 3u < 128u) & (x + 5u < 128u);
    write_out(n, select(y, y + 3u, inside), select(x, x + 5u, inside), c, select(sum_0_0, sum_3_5, inside));
  }
  {
    let inside = (y + 4u < 128u);
    write_out(n, select(y, y + 4u, inside), select(x, x + 0u, inside), c, select(sum_0_0, sum_4_0, inside));
  }
  {
    let inside = (y + 4u < 128u) & (x + 1u < 128u);
    write_out(n, select(y, y + 4u, inside), select(x, x + 1u, inside), c, select(sum_0_0, sum_4_1, inside));
  }
  {
    let inside = (y + 4u < 128u) & (x + 2u < 128u);
    write_out(n, select(y, y + 4u, inside), select(x, x + 2u, inside), c, select(sum_0_0, sum_4_2, inside));
  }
  {
    let inside = (y + 4u < 128u) & (x + 3u < 128u);
    write_out(n, select(y, y + 4u, inside), select(x, x + 3u, inside), c, select(sum_0_0, sum_4_3, inside));
  }
  {
    let inside = (y + 4u < 128u) & (x + 4u < 128u);
    write_out(n, select(y, y + 4u, inside), select(x, x + 4u, inside), c, select(sum_0_0, sum_4_4, inside));
  }
  {
    let inside = (y + 4u < 128u) & (x + 5u < 128u);
    write_out(n, select(y, y + 4u, inside), select(x, x + 5u, inside), c, select(sum_0_0, sum_4_5, inside));
  }
  {
    let inside = (y + 5u < 128u);
    write_out(n, select(y, y + 5u, inside), select(x, x + 0u, inside), c, select(sum_0_0, sum_5_0, inside));
  }
  {
    let inside = (y + 5u < 128u) & (x + 1u < 128u);
    write_out(n, select(y, y + 5u, inside), select(x, x + 1u, inside), c, select(sum_0_0, sum_5_1, inside));
  }
  {
    let inside = (y + 5u < 128u) & (x + 2u < 128u);
    write_out(n, select(y, y + 5u, inside), select(x, x + 2u, inside), c, select(sum_0_0, sum_5_2, inside));
  }
  {
    let inside = (y + 5u < 128u) & (x + 3u < 128u);
    write_out(n, select(y, y + 5u, inside), select(x, x + 3u, inside), c, select(sum_0_0, sum_5_3, inside));
  }
  {
    let inside = (y + 5u < 128u) & (x + 4u < 128u);
    write_out(n, select(y, y + 5u, inside), select(x, x + 4u, inside), c, select(sum_0_0, sum_5_4, inside));
  }
  {
    let inside = (y + 5u < 128u) & (x + 5u < 128u);
    write_out(n, select(y, y + 5u, inside), select(x, x + 5u, inside), c, select(sum_0_0, sum_5_5, inside));
  }
}

// The transforms spread an infinity, a NaN or the rounding of a huge value over the tile. This keeps it to the windows that hold it.
fn convolve_directly(n: u32, top: u32, left: u32, c: u32) {
  for (var place = 0u; place < 36u; place++) {
    let y = top + place / 6u;
    let x = left + place % 6u;
    if (y >= 128u || x >= 128u) { continue; }
    var sum = 0.0;
    var k = 0u;
    for (; k < 288u && !is_nan(sum); k++) {
      let tap = k % 9u;
      let row = y + tap / 3u - 1u;
      let column = x + tap % 3u - 1u;
      if (row < 128u && column < 128u) {
        sum += dot(read_x_c4(n, row, column, k / 9u), read_w_ci4(tap / 3u, tap % 3u, k / 9u, c));
      }
    }
    write_out(n, y, x, c, select(sum, from_bits(0x7fc00000u), k < 288u));
  }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn write_out(n: u32, y: u32, x: u32, co: u32, value: f32) {
  let t0 = load_in2(co);
  store_out0(co * 16384u + y * 128u + x, value + t0);
}

fn read_x_c4(n: u32, y: u32, x: u32, c4: u32) -> vec4<f32> {
  let t0 = load_in0(c4 * 65536u + y * 128u + x);
  let t1 = load_in0(c4 * 65536u + y * 128u + x + 16384u);
  let t2 = load_in0(c4 * 65536u + y * 128u + x + 32768u);
  let t3 = load_in0(c4 * 65536u + y * 128u + x + 49152u);
  return vec4(t0, t1, t2, t3);
}

fn read_w_ci4(ky: u32, kx: u32, ci4: u32, co: u32) -> vec4<f32> {
  let t0 = load_in1(ky * 49152u + kx * 16384u + ci4 * 512u + co);
  let t1 = load_in1(ky * 49152u + kx * 16384u + ci4 * 512u + co + 128u);
  let t2 = load_in1(ky * 49152u + kx * 16384u + ci4 * 512u + co + 256u);
  let t3 = load_in1(ky * 49152u + kx * 16384u + ci4 * 512u + co + 384u);
  return vec4(t0, t1, t2, t3);
}

@group(0) @binding(0) var<storage, read> in2: array<f32>;
@group(0) @binding(1) var<storage, read> in0: array<f32>;
@group(0) @binding(2) var<storage, read> in1: array<f32>;
@group(0) @binding(3) var<storage, read_write> out0: array<f32>;
@group(0) @binding(4) var<storage, read> products: array<f32>;
fn load_in2(i: u32) -> f32 { return in2[i]; }
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn load_in1(i: u32) -> f32 { return in1[i]; }
fn store_out0(i: u32, value: f32) { out0[i] = value; }

// A driver cannot know that this zero is zero, so it knows nothing of the result.
var<private> hidden_zero: u32;
fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }

// For infinities and NaN. Under fast math, a driver that saw one would drop the select or the maximum that takes it.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }

// By the bits and against a hidden bound, since a driver may take any test for these values to be false.
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > hidden(0x7f800000u); }

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < hidden(0x7f800000u); }
