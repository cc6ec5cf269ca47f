{% import "conv/parts.wgsl" as parts with context %}
{% set along = "c" if lanes > 1 else none %}
{% set value = "vec4<f32>" if lanes > 1 else "f32" %}
// A depthwise convolution. A thread computes {{ rows }} x {{ columns }} positions of {{ lanes }} channel(s), and reads each input once.

{{ parts.input_functions(["x"], inputs[0], inputs[1], along) }}
{# Adds one row of the input, `dy` below the block's first, to the sums. `taps` pairs output rows with window rows. #}
{% macro add_row(dy, taps) %}
{% for dx in reach[1] %}
    let fetched_{{ dx }} = fetch_x(n, top + {{ dy }}, left + {{ dx }}u, c);
{% endfor %}
{% for dx in reach[1] %}
    let x_{{ dx }} = select({{ value }}(), fetched_{{ dx }}, is_inside(top + {{ dy }}, left + {{ dx }}u));
{% endfor %}
{% for row, ky in taps %}
{% for kx in range(window[1]) %}
{% for column in range(columns) %}
    sum_{{ row }}_{{ column }} = fma(x_{{ column * strides[1] + kx * gaps[1] }}, w_{{ ky }}_{{ kx }}, sum_{{ row }}_{{ column }});
{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}
{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  if (i >= {{ size(count) }}) { return; }
  let c = i % {{ size(blocks[2]) }};
  let block = i / {{ size(blocks[2]) }};
  let x = block % {{ size(blocks[1]) }} * {{ columns }}u;
  let y = block / {{ size(blocks[1]) }} % {{ size(blocks[0]) }} * {{ rows }}u;
  let n = block / {{ size(blocks[1]) }} / {{ size(blocks[0]) }};
  let top = y * {{ strides[0] }}u - {{ size(pads[0]) }};
  let left = x * {{ strides[1] }}u - {{ size(pads[1]) }};
{% for row in range(rows) %}
{% for column in range(columns) %}
  var sum_{{ row }}_{{ column }} = {{ value }}();
{% endfor %}
{% endfor %}
{% if is_unrolled %}
{% for ky in range(window[0]) %}
{% for kx in range(window[1]) %}
  let w_{{ ky }}_{{ kx }} = {{ read("w", along) }}({{ ky }}u, {{ kx }}u, c);
{% endfor %}
{% endfor %}
{% for dy in reach[0] %}
{% set taps = [] %}
{% for row in range(rows) %}
{% for ky in range(window[0]) if row * strides[0] + ky * gaps[0] == dy %}{{ taps.append((row, ky)) or "" }}{% endfor %}
{% endfor %}
  {
{{ add_row(dy ~ "u", taps) }}  }
{% endfor %}
{% else %}
  for (var ky = 0u; ky < {{ window[0] }}u; ky++) {
{% for kx in range(window[1]) %}
    let w_row_{{ kx }} = {{ read("w", along) }}(ky, {{ kx }}u, c);
{% endfor %}
{{ add_row("ky * %du" % gaps[0], [(0, "row")]) }}  }
{% endif %}
{{ parts.store_block(rows, columns, outputs[0], outputs[1], along) -}}
}
