// Adds up the partial sums of a product whose k was split among workgroups, and applies its epilogue.
{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  if (i >= {{ size(vectors) }}) { return; }
  var sum = {{ buffer("partial", "vec4<f32>") }}[i];
{% for split in range(1, t.splits) %}
{% if splits is not integer %}
  if ({{ split }}u < {{ size(splits) }}) { sum += partial[{{ split }}u * {{ size(vectors) }} + i]; }
{% elif split < splits %}
  sum += partial[{{ size(split * vectors) }} + i];
{% endif %}
{% endfor %}
  let row = i / {{ size(at_least_one(n4)) }};
  {{ write("out", "n") }}(row / {{ size(at_least_one(m)) }}, row % {{ size(at_least_one(m)) }}, i % {{ size(at_least_one(n4)) }}, sum);
}
