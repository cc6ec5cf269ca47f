{% from "rows/team.wgsl" import declare, together with context %}
// A workgroup finds the mean and deviation of one group of channels, from {{ "its chunks" if chunked else "its elements" }}.
{{ main(threads) }} {
  let task = min(workgroup_index(group, groups), {{ size(tasks) }} - 1u);
  let n = task / {{ size(group_count) }};
  let first = task % {{ size(group_count) }} * {{ size(width) }};
  let count = f32({{ size(positions * width) }});
  var sum = 0.0;
  for (var i = thread; i < {{ size(items * width) }}; i += {{ threads }}u) {
    let part = item(n, first, i);
    sum += part.x * part.y;
  }
  let mean = {{ together("team_sum", "sum") }} / count;
  var squares = 0.0;
  for (var i = thread; i < {{ size(items * width) }}; i += {{ threads }}u) {
    let part = item(n, first, i);
    squares += part.z + part.x * (part.y - mean) * (part.y - mean);
  }
  let variance = {{ together("team_squares", "squares") }} / count;
  if (thread < 2u) {
    {{ write("out") }}(n, task % {{ size(group_count) }}, thread, select(mean, inverseSqrt(variance + {{ size(epsilon) }}), thread == 1u));
  }
}

// (count, mean, sum of squared deviations)
fn item(n: u32, first: u32, i: u32) -> vec3<f32> {
{% if chunked %}
  let chunk = n * {{ size(items) }} + i / {{ size(width) }};
  return {{ buffer("partial", "vec4<f32>") }}[chunk * {{ size(vectors * 4) }} + first + i % {{ size(width) }}].xyz;
{% elif channels_last %}
  return vec3(1.0, {{ read("x") }}(n, i / {{ size(width) }}, first + i % {{ size(width) }}), 0.0);
{% else %}
  return vec3(1.0, {{ read("x") }}(n, i % {{ size(items) }}, first + i / {{ size(items) }}), 0.0);
{% endif %}
}

{{ declare("team_sum", "add") }}
{{ declare("team_squares", "add") }}
