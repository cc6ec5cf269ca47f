{% import "conv/parts.wgsl" as parts with context %}
{% set span = range(layout.tile + 2) %}
// Winograd's transform back. A thread turns one channel of products[point, tile, channel] into a tile of the output.
{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  if (i >= {{ size(count * channels[1]) }}) { return; }
  let c = i % {{ channels[1] }}u;
  let tile = {{ size(first) }} + i / {{ channels[1] }}u;
  let x = tile % {{ size(layout.tiles_x) }} * {{ layout.tile }}u;
  let y = tile / {{ size(layout.tiles_x) }} % {{ size(layout.tiles_y) }} * {{ layout.tile }}u;
  let n = tile / {{ size(layout.tiles_x * layout.tiles_y) }};
  let plane = {{ size(count * layout.outputs) }};
  let at = i / {{ channels[1] }}u * {{ layout.outputs }}u + c;
{% for y in span %}
{% for x in span %}
  let p_{{ y }}_{{ x }} = {{ buffer("products") }}[{{ y * span | length + x }}u * plane + at];
{% endfor %}
{% endfor %}
{% for y in span %}
{% for x in range(layout.tile) %}
  let half_{{ y }}_{{ x }} = {{ combination(matrices.outputs[x], "p_%d_{}" % y) }};
{% endfor %}
{% endfor %}
{% for y in range(layout.tile) %}
{% for x in range(layout.tile) %}
  let sum_{{ y }}_{{ x }} = {{ combination(matrices.outputs[y], "half_{}_%d" % x) }};
{% endfor %}
{% endfor %}
{{ parts.store_block(layout.tile, layout.tile, result[1], result[2], none) -}}
}
