{% from "rows/team.wgsl" import declare, member, slot, together, within with context %}
{# Each pass visits a thread's vectors as `x`: from registers where the row fits them, or else by reading it again. #}
{% macro each_vector() %}
{% for i in range(held) %}
  { let k4 = member + {{ i * team }}u; if (k4 < {{ size(vectors) }}) { let x = x{{ i }}; {{ caller() }} } }
{% else %}
  for (var k4 = member; k4 < {{ size(vectors) }}; k4 += {{ team }}u) { let x = {{ read("x", "k") }}(row, k4); {{ caller() }} }
{% endfor %}
{% endmacro %}
// {{ "Softmax" if kind == "softmax" else "Normalisation" }} of each row by a team of {{ team }} threads.
{% if subgroups %}
{{ shared("first_subgroup", "u32") }} // its threads are counted, since subgroups of any size need not be full
{% endif %}
{{ main(threads) }} {
  let member = {{ member() }};
  let own_row = workgroup_index(group, groups) * {{ threads // team }}u + {{ slot() }};
  let row = min(own_row, {{ size(rows) }} - 1u); // spare threads must still reach the barriers
{% for i in range(held) %}
  let x{{ i }} = {{ read("x", "k") }}(row, min(member + {{ i * team }}u, {{ size(vectors - 1) }}));
{% endfor %}
{% if subgroups %}
  let present = subgroupAdd(1u);
  if (thread == 0u) { first_subgroup = present; }
  let is_one_subgroup = workgroupUniformLoad(&first_subgroup) == {{ team }}u;
{% endif %}
{% if kind == "softmax" %}
  var peaks = vec4(-0x1.fffffep+127f);
{% call each_vector() %}peaks = max(peaks, {{ within("x", "peaks.x") }});{% endcall %}
  let center = {{ together("team_max", "max(max(peaks.x, peaks.y), max(peaks.z, peaks.w))") }};
  var sums = vec4(0.0);
{% if attrs.log %}
  var ties = vec4(0.0); // the peak's own 1 is kept out of the sum, so that a result near zero keeps its digits
{% call each_vector() %}ties += {{ within("vec4<f32>(x == vec4(center))", "0.0") }};{% endcall %}
{% call each_vector() %}sums += {{ within("select(exp(x - center), vec4(0.0), x == vec4(center))", "0.0") }};{% endcall %}
  let tied = {{ together("team_ties", "dot(ties, vec4(1.0))") }};
  let others = select(tied - 1.0, from_bits(0x7fc00000u), is_inf(center));
{% else %}
{% call each_vector() %}sums += {{ within("exp(x - center)", "0.0") }};{% endcall %}
{% endif %}
  let summed = {{ together("team_sum", "dot(sums, vec4(1.0))") }};
  let total = select(summed, from_bits(0x7fc00000u), is_inf(summed)); // some drivers' exp makes infinity of a NaN
{% set result = "x - center - log_one_plus(total + others)" if attrs.log else "exp(x - center) * (1.0 / total)" %}
{% else %}
  let count = f32({{ size(length) }});
{% if attrs.centered %}
  var sums = vec4(0.0);
{% call each_vector() %}sums += x;{% endcall %}
  let center = divide({{ together("team_sum", "dot(sums, vec4(1.0))") }}, count);
{% else %}
  let center = 0.0;
{% endif %}
  var squares = vec4(0.0);
{% call each_vector() %}squares += {{ within("(x - center) * (x - center)", "0.0") }};{% endcall %}
  let scale = inverseSqrt({{ together("team_squares", "dot(squares, vec4(1.0))") }} / count + {{ size(attrs.epsilon) }});
{% set result = "(x - center) * scale" %}
{% endif %}
  if (own_row != row) { return; }
{% call each_vector() %}{{ write("out", "column") }}(row, k4, {{ result }});{% endcall %}
}

{% if kind == "softmax" %}
{{ declare("team_max", "max") }}
{{ declare("team_ties", "add") if attrs.log }}
{% else %}
{{ declare("team_squares", "add") }}
{% endif %}
{% if kind == "softmax" or attrs.centered %}
{{ declare("team_sum", "add") }}
{% endif %}
