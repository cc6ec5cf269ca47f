// A workgroup takes a row, {{ threads }} candidates at a time: it drops those that a kept box overlaps, and then
// settles the rest among themselves.
{% set words = threads // unrolled %}
{% set kept_boxes = buffer("kept_boxes", "vec4<f32>", writable=True) %}
{{ shared("tile", "vec4<f32>", threads) }}
{{ shared("standing", "atomic<u32>", words) }}  // a bit a candidate, {{ unrolled }} to a word
{{ shared("changes", "atomic<u32>") }}
{{ shared("announced", "u32") }}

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
{% for word in range(words) %}
  count += countOneBits(extractBits(atomicLoad(&standing[{{ word }}]), 0u, max(end, {{ word * unrolled }}u) - {{ word * unrolled }}u));
{% endfor %}
  return count;
}

{{ main(threads) }} {
  let row = workgroup_index(group, groups);
  if (row >= {{ size(rows) }}) { return; }
  let slots = {{ size(slots) }};
  let threshold = {{ read("threshold") }}();
  let candidates = agreed(thread, u32({{ read("candidates") }}(row)));
  let own_word = thread / {{ unrolled }}u;
  let own_bit = 1u << (thread % {{ unrolled }}u);
  if (thread == 0u) { atomicStore(&changes, 0u); } // wgpu's C interface does not clear workgroup memory
  var kept = 0u;
  var start = 0u;
  for (; start < candidates && kept < slots; start += {{ threads }}u) {
    let k = start + thread;
    let box = {{ read("box", "corner") }}(row, min(k, candidates - 1u), 0u);
    var is_free = k < candidates;
    for (var first = 0u; first < kept && is_free; first += {{ unrolled }}u) {
{% for offset in range(unrolled) %}
      is_free &= !overlaps(box, {{ kept_boxes }}[row * slots + min(first + {{ offset }}u, kept - 1u)], threshold);
{% endfor %}
    }
    tile[thread] = box;
    if (thread < {{ words }}u) { atomicStore(&standing[thread], 0u); }
    workgroupBarrier();

    var rivals = array<u32, {{ words }}>();  // the better candidates of this tile that overlap this one
    for (var word = 0u; word <= own_word && is_free; word++) {
      var bits = 0u;
{% for offset in range(unrolled) %}
      bits |= u32(overlaps(box, tile[word * {{ unrolled }}u + {{ offset }}u], threshold)) << {{ offset }}u;
{% endfor %}
      rivals[word] = select(bits, bits & (own_bit - 1u), word == own_word);
    }

    // A candidate stands unless a rival does. Each round settles at least one more, and a few settle most tiles.
    var stands = false;
    loop {
      var beaten = 0u;
{% for word in range(words) %}
      beaten |= rivals[{{ word }}] & atomicLoad(&standing[{{ word }}]);
{% endfor %}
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
      {{ kept_boxes }}[row * slots + slot] = box;
      {{ write("out") }}(row, slot, i32(k));
    }
    storageBarrier();
    kept = agreed(thread, kept + standing_before({{ threads }}u));
  }

  for (var slot = kept + thread; slot < slots; slot += {{ threads }}u) { {{ write("out") }}(row, slot, -1); }
}
