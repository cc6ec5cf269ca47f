{# What the convolutions that work on blocks of positions share. #}

{# `fetch_HOOK` reads with no branch, so that all of a thread's loads overlap; `is_inside` says whether to use the value.
   Padding wraps around to a large coordinate. #}
{% macro input_functions(hooks, height, width, along) %}
{% set value = "vec4<f32>" if along else "f32" %}
{% for hook in hooks %}
fn fetch_{{ hook }}(n: u32, y: u32, x: u32, c: u32) -> {{ value }} {
{% if height is not integer or width is not integer %}
  if ({{ size(height * width) }} == 0u) { return {{ value }}(); }
{% endif %}
  return {{ read(hook, along) }}(n, min(y, {{ size(height - 1) }}), min(x, {{ size(width - 1) }}), c);
}

{% endfor %}
fn is_inside(y: u32, x: u32) -> bool { return (y < {{ size(height) }}) & (x < {{ size(width) }}); }
{% endmacro %}

{# Stores the values sum_ROW_COLUMN of a block whose first position is (n, y, x). #}
{% macro store_block(rows, columns, height, width, along) %}
{% if height % rows != 0 or width % columns != 0 %}
  // A position past the edge stores the first one again. A branch would make the epilogue's loads wait in turn.
{% endif %}
{% for row in range(rows) %}
{% for column in range(columns) %}
{% set tests = [
  "(y + %du < %s)" % (row, size(height)) if row and height % rows != 0,
  "(x + %du < %s)" % (column, size(width)) if column and width % columns != 0,
] | select("string") | join(" & ") %}
{% if tests %}
  {
    let inside = {{ tests }};
    {{ write("out", along) }}(n, select(y, y + {{ row }}u, inside), select(x, x + {{ column }}u, inside), c, select(sum_0_0, sum_{{ row }}_{{ column }}, inside));
  }
{% else %}
  {{ write("out", along) }}(n, y + {{ row }}u, x + {{ column }}u, c, sum_{{ row }}_{{ column }});
{% endif %}
{% endfor %}
{% endfor %}
{% endmacro %}
