{% from "rows/team.wgsl" import declare, member, slot, together, within with context %}
// Teams of {{ team }} threads each reduce {{ "a row" if splits == 1 else "one of %d parts of a row" % splits }}.
{{ main(threads) }} {
  let member = {{ member() }};
  let task = workgroup_index(group, groups) * {{ threads // team }}u + {{ slot() }};
  let row = task % {{ size(rows) }};
  let part = task / {{ size(rows) }};
{% if finishing %}
  var own = {{ identity }};
  for (var k = member; k < {{ parts }}u; k += {{ team }}u) {
    own = {{ join(op, "own", buffer("partial", type) ~ "[k * " ~ size(rows) ~ " + row]") }};
  }
{% else %}
  var lanes = vec4({{ identity }});
  for (var k4 = part * {{ team }}u + member; k4 < {{ size(vectors) }} && part < {{ splits }}u; k4 += {{ team * splits }}u) {
    let x = {{ within(read("x", "k") ~ "(row, k4)", identity) }};
    lanes = vec4({% for lane in "xyzw" %}{{ join(op, "lanes." ~ lane, "x." ~ lane) }}{{ ", " if not loop.last }}{% endfor %});
  }
  let own = {{ join(op, join(op, "lanes.x", "lanes.y"), join(op, "lanes.z", "lanes.w")) }};
{% endif %}
  let total = {{ together("team_total", "own") }};
  if (member == 0u && part < {{ splits }}u) {
{% if splits > 1 %}
    {{ buffer("partial", type, writable=True) }}[task] = total;
{% else %}
    {{ write("out") }}(row, total);
{% endif %}
  }
}

{{ declare("team_total", op, type) }}
