{% from "attention/common.wgsl" import normalized with context %}
// Joins what {{ splits }} workgroups found, each over its share of the keys.
{{ main(64) }} {
  let i = workgroup_index(group, groups) * 64u + thread;
  if (i >= {{ size(batches * queries * heads * channels) }}) { return; }
  let row = i / {{ channels }}u;
  let c4 = i % {{ channels }}u;
  let first = row * {{ splits * (channels + 1) }}u;
  var peak = -0x1.fffffep+127f;
{% for s in range(splits) %}
  let part{{ s }} = {{ buffer("partial", "vec4<f32>") }}[first + {{ s * (channels + 1) + channels }}u];
  peak = max(peak, part{{ s }}.y);
{% endfor %}
  var sum = vec4(0.0);
  var total = 0.0;
{% for s in range(splits) %}
  let weight{{ s }} = exp(part{{ s }}.y - peak);
  sum += weight{{ s }} * partial[first + {{ s * (channels + 1) }}u + c4];
  total += weight{{ s }} * part{{ s }}.x;
{% endfor %}
  let query = row / {{ size(heads) }};
  {{ write("out", "channel") }}(query / {{ size(queries) }}, query % {{ size(queries) }}, row % {{ size(heads) }}, c4, {{ normalized() }});
}
