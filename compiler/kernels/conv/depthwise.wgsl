{% set along = "c" if lanes > 1 else none %}
{% set value = "vec4<f32>" if lanes > 1 else "f32" %}
// A depthwise convolution. A thread computes {{ rows }} x {{ columns }} positions of {{ lanes }} channel(s), and reads each input once.

// Padding wraps around to a large coordinate. The load has no branch around it, so that all of them overlap.
fn padded(n: u32, y: u32, x: u32, c: u32) -> {{ value }} {
  let inside = y < {{ size(inputs[0]) }} && x < {{ size(inputs[1]) }};
{% if inputs[0] is not integer or inputs[1] is not integer %}
  if ({{ size(inputs[0] * inputs[1]) }} == 0u) { return {{ value }}(); }
{% endif %}
  return select({{ value }}(), {{ read("x", along) }}(n, select(0u, y, inside), select(0u, x, inside), c), inside);
}

{# Adds one row of the input, `dy` below the block's first, to the sums. `taps` pairs output rows with window rows. #}
{% macro add_row(dy, taps) %}
{% for dx in reach[1] %}
    let x_{{ dx }} = padded(n, top + {{ dy }}, left + {{ dx }}u, c);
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
{% for row in range(rows) %}
{% for column in range(columns) %}
  if (y + {{ row }}u < {{ size(outputs[0]) }} && x + {{ column }}u < {{ size(outputs[1]) }}) { {{ write("out", along) }}(n, y + {{ row }}u, x + {{ column }}u, c, sum_{{ row }}_{{ column }}); }
{% endfor %}
{% endfor %}
}
