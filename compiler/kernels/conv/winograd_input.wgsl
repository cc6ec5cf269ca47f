{% import "conv/parts.wgsl" as parts with context %}
{% set span = range(layout.tile + 2) %}
// Winograd's transform of the input. A thread turns one channel of one tile into tiles[point, tile, channel].

{{ parts.input_functions(hooks, picture[1], picture[2], none) }}
{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  let plane = {{ size(count * layout.inputs) }};
  if (i >= plane) { return; }
  let c = i % {{ layout.inputs }}u;
  let tile = {{ size(first) }} + i / {{ layout.inputs }}u;
  let left = tile % {{ size(layout.tiles_x) }} * {{ layout.tile }}u - {{ size(pads[1]) }};
  let top = tile / {{ size(layout.tiles_x) }} % {{ size(layout.tiles_y) }} * {{ layout.tile }}u - {{ size(pads[0]) }};
  let n = tile / {{ size(layout.tiles_x * layout.tiles_y) }};
  let channel = {{ "min(c, %du)" % (channels[0] - 1) if channels[0] % 4 else "c" }};
{% for y in span %}
 {% for x in span %} var fetched_{{ y }}_{{ x }} = 0.0;{% endfor %}

{% endfor %}
{% for hook in hooks %}
  {{ "else " if not loop.first }}{{ "if (%s(channel)) " % read("has%d" % loop.index0) if not loop.last }}{
{% for y in span %}
{% for x in span %}
    fetched_{{ y }}_{{ x }} = fetch_{{ hook }}(n, top + {{ y }}u, left + {{ x }}u, channel);
{% endfor %}
{% endfor %}
  }
{% endfor %}
{% for y in span %}
{% for x in span %}
  let x_{{ y }}_{{ x }} = select(0.0, fetched_{{ y }}_{{ x }}, is_inside(top + {{ y }}u, left + {{ x }}u){{ " & (c < %du)" % channels[0] if channels[0] % 4 }});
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
