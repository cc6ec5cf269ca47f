// The definition of the packed product: a thread an output, a byte at a time.
{{ main(64) }} {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i >= {{ size(batches * m * n) }}) { return; }
  let batch = i / {{ size(m * n) }};
  let m = i / {{ size(n) }} % {{ size(m) }};
  let n = i % {{ size(n) }};
  let b_zero = {% if has_zero %}{{ read("b_zero") }}(batch, n){% else %}0{% endif %};
  var sum = 0;
  for (var k = 0u; k < {{ size(k) }}; k++) {
    let a = i32({{ read("a") }}(batch, m, k));
    let b = i32({{ read("b") }}(batch, k, n));
    for (var shift = 0u; shift < 32u; shift += 8u) { sum += ((a << shift) >> 24u) * (((b << shift) >> 24u) - b_zero); }
  }
  {{ write("out") }}(batch, m, n, sum);
}
