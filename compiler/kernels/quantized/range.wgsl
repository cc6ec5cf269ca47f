// The range of x and zero, as (-lowest, highest); in the end, the scale and zero point that map it onto 0..255.
var<workgroup> ranges: array<vec2<f32>, {{ threads }}>;

{{ main(threads) }} {
  var range = vec2(0.0);
{% if reads_input %}
  var lowest = vec4(0.0);
  var highest = vec4(0.0);
  for (var i4 = group.x * {{ threads }}u + thread; i4 < {{ size(vectors) }}; i4 += groups.x * {{ threads }}u) {
    let x = {{ read("x", "i") }}(i4);
    lowest = min(lowest, x);
    highest = max(highest, x);
  }
  range = max(max(vec2(-lowest.x, highest.x), vec2(-lowest.y, highest.y)),
              max(vec2(-lowest.z, highest.z), vec2(-lowest.w, highest.w)));
{% else %}
  for (var part = thread; part < {{ size(parts) }}; part += {{ threads }}u) {
    range = max(range, {{ buffer("partial", "vec2<f32>") }}[part]);
  }
{% endif %}

  ranges[thread] = range;
  for (var step = {{ threads // 4 }}u; step > 0u; step /= 4u) {
    workgroupBarrier();
    if (thread < step) {
      range = max(max(range, ranges[thread + step]), max(ranges[thread + 2u * step], ranges[thread + 3u * step]));
      ranges[thread] = range;
    }
  }
  if (thread == 0u) {
{% if finishes %}
    let span = range.x + range.y;
    // A GPU's division may be a few bits off, which decides ties. Each quotient is mended by its exact remainder.
    let rough = span / 255.0;
    let scale = select(rough + (span - rough * 256.0 + rough) / 255.0, 1.0, span == 0.0);
    let half = round(range.x / scale * 2.0) * 0.5;
    let upper_bits = bitcast<f32>(bitcast<u32>(scale) & 0xfffff000u);
    let zero = half + (range.x - half * upper_bits - half * (scale - upper_bits)) / scale;
    {{ write("out") }}(0u, scale);
    {{ write("out") }}(1u, round(clamp(zero, 0.0, 255.0)));
{% else %}
    {{ buffer("partial", "vec2<f32>", writable=True) }}[group.x] = range;
{% endif %}
  }
}
