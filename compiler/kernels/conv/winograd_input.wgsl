{% set span = range(layout.tile + 2) %}
// Winograd's transform of the input. A thread turns one channel of one tile into tiles[point, tile, channel].

// Padding wraps around to a large coordinate. The load has no branch around it, so that all of them overlap.
fn padded(n: u32, y: u32, x: u32, c: u32) -> f32 {
  let inside = y < {{ size(picture[1]) }} && x < {{ size(picture[2]) }}{{ " && c < %du" % picture[3] if picture[3] % 4 }};
  let channel = {{ "min(c, %du)" % (picture[3] - 1) if picture[3] % 4 else "c" }};
  return select(0.0, {{ read("x") }}(n, min(y, {{ size(picture[1] - 1) }}), min(x, {{ size(picture[2] - 1) }}), channel), inside);
}

{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  let plane = {{ size(count * layout.inputs) }};
  if (i >= plane) { return; }
{% if picture[1] is not integer or picture[2] is not integer %}
  if ({{ size(picture[1] * picture[2]) }} == 0u) {
    for (var point = 0u; point < {{ layout.points }}u; point++) { tiles[point * plane + i] = 0.0; }
    return;
  }
{% endif %}
  let c = i % {{ layout.inputs }}u;
  let tile = {{ size(first) }} + i / {{ layout.inputs }}u;
  let left = tile % {{ size(layout.tiles_x) }} * {{ layout.tile }}u - {{ size(pads[1]) }};
  let top = tile / {{ size(layout.tiles_x) }} % {{ size(layout.tiles_y) }} * {{ layout.tile }}u - {{ size(pads[0]) }};
  let n = tile / {{ size(layout.tiles_x * layout.tiles_y) }};
{% for y in span %}
{% for x in span %}
  let x_{{ y }}_{{ x }} = padded(n, top + {{ y }}u, left + {{ x }}u, c);
{% endfor %}
{% endfor %}
{% for y in span %}
{% for x in span %}
  let half_{{ y }}_{{ x }} = {{ combination(matrices.inputs[x], "x_%d_{}" % y) }};
{% endfor %}
{% endfor %}
{% for y in span %}
{% for x in span %}
  {{ buffer("tiles", writable=True) }}[{{ y * span | length + x }}u * plane + i] = {{ combination(matrices.inputs[y], "half_{}_%d" % x) }};
{% endfor %}
{% endfor %}
}
