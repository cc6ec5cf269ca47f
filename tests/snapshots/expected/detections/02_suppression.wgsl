// A workgroup takes a row, 256 candidates at a time: it drops those that a kept box overlaps, and then
// settles the rest among themselves.
var<workgroup> tile: array<vec4<f32>, 256>;
var<workgroup> standing: array<atomic<u32>, 16>;  // a bit a candidate, 16 to a word
var<workgroup> changes: atomic<u32>;
var<workgroup> announced: u32;

// Thread 0's value, in a form that may steer barriers.
fn agreed(thread: u32, value: u32) -> u32 {
  if (thread == 0u) { announced = value; }
  return workgroupUniformLoad(&announced);
}

fn area(box: vec4<f32>) -> f32 { return (box.z - box.x) * (box.w - box.y); }

// With no `&&`, which is a branch: dozens of those in one loop keep SwiftShader compiling for ever.
fn overlaps(a: vec4<f32>, b: vec4<f32>, threshold: f32) -> bool {
  let sides = min(a.zw, b.zw) - max(a.xy, b.xy);
  let shared_area = sides.x * sides.y;
  return all(sides > vec2(0.0)) & (divide(shared_area, area(a) + area(b) - shared_area) > threshold);
}

// How many of the tile's first candidates stand.
fn standing_before(end: u32) -> u32 {
  var count = 0u;
  count += countOneBits(extractBits(atomicLoad(&standing[0]), 0u, max(end, 0u) - 0u));
  count += countOneBits(extractBits(atomicLoad(&standing[1]), 0u, max(end, 16u) - 16u));
  count += countOneBits(extractBits(atomicLoad(&standing[2]), 0u, max(end, 32u) - 32u));
  count += countOneBits(extractBits(atomicLoad(&standing[3]), 0u, max(end, 48u) - 48u));
  count += countOneBits(extractBits(atomicLoad(&standing[4]), 0u, max(end, 64u) - 64u));
  count += countOneBits(extractBits(atomicLoad(&standing[5]), 0u, max(end, 80u) - 80u));
  count += countOneBits(extractBits(atomicLoad(&standing[6]), 0u, max(end, 96u) - 96u));
  count += countOneBits(extractBits(atomicLoad(&standing[7]), 0u, max(end, 112u) - 112u));
  count += countOneBits(extractBits(atomicLoad(&standing[8]), 0u, max(end, 128u) - 128u));
  count += countOneBits(extractBits(atomicLoad(&standing[9]), 0u, max(end, 144u) - 144u));
  count += countOneBits(extractBits(atomicLoad(&standing[10]), 0u, max(end, 160u) - 160u));
  count += countOneBits(extractBits(atomicLoad(&standing[11]), 0u, max(end, 176u) - 176u));
  count += countOneBits(extractBits(atomicLoad(&standing[12]), 0u, max(end, 192u) - 192u));
  count += countOneBits(extractBits(atomicLoad(&standing[13]), 0u, max(end, 208u) - 208u));
  count += countOneBits(extractBits(atomicLoad(&standing[14]), 0u, max(end, 224u) - 224u));
  count += countOneBits(extractBits(atomicLoad(&standing[15]), 0u, max(end, 240u) - 240u));
  return count;
}

@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  let row = workgroup_index(group, groups);
  if (row >= 2u) { return; }
  let slots = 5u;
  let threshold = read_threshold();
  let candidates = agreed(thread, u32(read_candidates(row)));
  let own_word = thread / 16u;
  let own_bit = 1u << (thread % 16u);
  if (thread == 0u) { atomicStore(&changes, 0u); } // wgpu's C interface does not clear workgroup memory
  var kept = 0u;
  var start = 0u;
  for (; start < candidates && kept < slots; start += 256u) {
    let k = start + thread;
    let box = read_box_corner4(row, min(k, candidates - 1u), 0u);
    var is_free = k < candidates;
    for (var first = 0u; first < kept && is_free; first += 16u) {
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 0u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 1u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 2u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 3u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 4u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 5u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 6u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 7u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 8u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 9u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 10u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 11u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 12u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 13u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 14u, kept - 1u)], threshold);
      is_free &= !overlaps(box, kept_boxes[row * slots + min(first + 15u, kept - 1u)], threshold);
    }
    tile[thread] = box;
    if (thread < 16u) { atomicStore(&standing[thread], 0u); }
    workgroupBarrier();

    var rivals = array<u32, 16>();  // the better candidates of this tile that overlap this one
    for (var word = 0u; word <= own_word && is_free; word++) {
      var bits = 0u;
      bits |= u32(overlaps(box, tile[word * 16u + 0u], threshold)) << 0u;
      bits |= u32(overlaps(box, tile[word * 16u + 1u], threshold)) << 1u;
      bits |= u32(overlaps(box, tile[word * 16u + 2u], threshold)) << 2u;
      bits |= u32(overlaps(box, tile[word * 16u + 3u], threshold)) << 3u;
      bits |= u32(overlaps(box, tile[word * 16u + 4u], threshold)) << 4u;
      bits |= u32(overlaps(box, tile[word * 16u + 5u], threshold)) << 5u;
      bits |= u32(overlaps(box, tile[word * 16u + 6u], threshold)) << 6u;
      bits |= u32(overlaps(box, tile[word * 16u + 7u], threshold)) << 7u;
      bits |= u32(overlaps(box, tile[word * 16u + 8u], threshold)) << 8u;
      bits |= u32(overlaps(box, tile[word * 16u + 9u], threshold)) << 9u;
      bits |= u32(overlaps(box, tile[word * 16u + 10u], threshold)) << 10u;
      bits |= u32(overlaps(box, tile[word * 16u + 11u], threshold)) << 11u;
      bits |= u32(overlaps(box, tile[word * 16u + 12u], threshold)) << 12u;
      bits |= u32(overlaps(box, tile[word * 16u + 13u], threshold)) << 13u;
      bits |= u32(overlaps(box, tile[word * 16u + 14u], threshold)) << 14u;
      bits |= u32(overlaps(box, tile[word * 16u + 15u], threshold)) << 15u;
      rivals[word] = select(bits, bits & (own_bit - 1u), word == own_word);
    }

    // A candidate stands unless a rival does. Each round settles at least one more, and a few settle most tiles.
    var stands = false;
    loop {
      var beaten = 0u;
      beaten |= rivals[0] & atomicLoad(&standing[0]);
      beaten |= rivals[1] & atomicLoad(&standing[1]);
      beaten |= rivals[2] & atomicLoad(&standing[2]);
      beaten |= rivals[3] & atomicLoad(&standing[3]);
      beaten |= rivals[4] & atomicLoad(&standing[4]);
      beaten |= rivals[5] & atomicLoad(&standing[5]);
      beaten |= rivals[6] & atomicLoad(&standing[6]);
      beaten |= rivals[7] & atomicLoad(&standing[7]);
      beaten |= rivals[8] & atomicLoad(&standing[8]);
      beaten |= rivals[9] & atomicLoad(&standing[9]);
      beaten |= rivals[10] & atomicLoad(&standing[10]);
      beaten |= rivals[11] & atomicLoad(&standing[11]);
      beaten |= rivals[12] & atomicLoad(&standing[12]);
      beaten |= rivals[13] & atomicLoad(&standing[13]);
      beaten |= rivals[14] & atomicLoad(&standing[14]);
      beaten |= rivals[15] & atomicLoad(&standing[15]);
      workgroupBarrier();
      if (stands != (is_free && beaten == 0u)) {
        stands = !stands;
        atomicXor(&standing[own_word], own_bit);
        atomicAdd(&changes, 1u);
      }
      workgroupBarrier();
      var changed = 0u;
      if (thread == 0u) { changed = atomicExchange(&changes, 0u); }
      if (agreed(thread, changed) == 0u) { break; }
    }

    let slot = kept + standing_before(thread);
    if (stands && slot < slots) {
      kept_boxes[row * slots + slot] = box;
      write_out(row, slot, i32(k));
    }
    storageBarrier();
    kept = agreed(thread, kept + standing_before(256u));
  }

  for (var slot = kept + thread; slot < slots; slot += 256u) { write_out(row, slot, -1); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_threshold() -> f32 {
  return 0.5f;
}

fn read_candidates(i0: u32) -> i32 {
  return 100i;
}

fn read_box_corner4(row: u32, k: u32, corner4: u32) -> vec4<f32> {
  let t0 = load_in0(row * 100u + k);
  let t1 = u32(t0);
  let t2 = load_in1_x4(t1 + corner4);
  return vec4(t2.x, t2.y, t2.z, t2.w);
}

fn write_out(i0: u32, i1: u32, value: i32) {
  store_out0(i0 * 5u + i1, value);
}

@group(0) @binding(0) var<storage, read> in1: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> in0: array<i32>;
@group(0) @binding(2) var<storage, read_write> out0: array<i32>;
@group(0) @binding(3) var<storage, read_write> kept_boxes: array<vec4<f32>>;
fn load_in1_x4(i: u32) -> vec4<f32> { return in1[i]; }
fn load_in0(i: u32) -> i32 { return in0[i]; }
fn store_out0(i: u32, value: i32) { out0[i] = value; }

// Division is not correctly rounded, so whole and half quotients are made exact for floor, ceil and round.
fn divide(a: f32, b: f32) -> f32 {
  let quotient = a / b;
  let nearest = round(quotient * 2.0) * 0.5;
  let high = bitcast<f32>(bitcast<u32>(b) & 0xfffff000u); // in halves, the test is exact even where fma is not fused
  return select(quotient, nearest, fma(nearest, b - high, fma(nearest, high, -a)) == 0.0);
}
