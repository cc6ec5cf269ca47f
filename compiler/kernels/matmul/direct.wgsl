{% import "matmul/parts.wgsl" as parts with context %}
{% set quads = t.thread_k // 4 %}
{% set across = t.thread_n // 4 %}
{# Packed weights share words along n and scales along k, so there a thread takes neighbours. #}
{% set packed = product.b_bits < 32 %}
// out[m, n] = a[m, k] * b[k, n]. A workgroup owns {{ t.tile_m }} x {{ t.tile_n }} of out and a thread {{ t.thread_m }} x {{ t.thread_n }}; {{ t.slices }} of them share out k.
// Threads read their operands straight from memory, with no barrier on the way. This suits products that use a value
// only a few times, and those so small that their time is the wait for memory.
{% if t.slices > 1 %}
var<workgroup> exchange: array<vec4<f32>, {{ t.round_sums * t.threads }}>;
{% endif %}

{% for name, side, extent, tile, along_k in [("a", "m", m, t.tile_m, product.a_along_k), ("b", "n", n, t.tile_n, product.b_along_k)] %}
{% set depth = ceil_div(k, 4) if along_k else k %}
fn fetch_{{ name }}(batch: u32, position: u32, depth: u32) -> vec4<f32> {
{% set at = [
  parts.clamped("position", extent, tile) if along_k else parts.clamped("position", ceil_div(extent, 4), tile // 4),
  parts.clamped("depth", depth, t.tile_k // 4 if along_k else t.tile_k),
] %}
  let value = {{ read(name, "k" if along_k else side) }}(batch, {{ (at if name == "a" else at | reverse) | join(", ") }});
  return {{ "value" if k % t.tile_k == 0 else "select(vec4<f32>(), value, depth < %s)" % size(depth) }};
}

{% endfor %}
{{ parts.store_functions(packed) }}
{{ main(t.threads) }} {
{{ parts.locate_tile() }}
  let tx = thread % {{ t.threads_n }}u;
  let slice = thread / {{ t.threads_n }}u % {{ t.slices }}u;
  let ty = thread / {{ t.threads_n * t.slices }}u;
{% for j in range(across) %}
  let n4_{{ j }} = first_n / 4u + {{ "tx * %du + %du" % (across, j) if packed else "tx + %du" % (j * t.threads_n) }};
{% endfor %}

  for (var step = first_step; step < end_step; step++) {
{% for q in range(quads) %}
    let k4_{{ q }} = step * {{ t.tile_k // 4 }}u + {{ "slice * %du + %du" % (quads, q) if packed else "slice + %du" % (q * t.slices) }};
{% for i in range(t.thread_m) %}
{% if product.a_along_k %}
    let a_{{ q }}_{{ i }} = fetch_a(batch, first_m + ty + {{ i * t.threads_m }}u, k4_{{ q }});
{% else %}
    let a_{{ q }}_{{ i }} = fetch_a(batch, first_m / 4u + ty + {{ i % (t.thread_m // 4) * t.threads_m }}u, k4_{{ q }} * 4u + {{ i // (t.thread_m // 4) }}u);
{% endif %}
{% endfor %}
{% for i in range(t.thread_n) %}
{% if product.b_along_k %}
    let b_{{ q }}_{{ i }} = fetch_b(batch, n4_{{ i // 4 }} * 4u + {{ i % 4 }}u, k4_{{ q }});
{% else %}
    let b_{{ q }}_{{ i }} = fetch_b(batch, n4_{{ i % across }}, k4_{{ q }} * 4u + {{ i // across }}u);
{% endif %}
{% endfor %}
{% endfor %}
{% for q in range(quads) %}
{{ parts.multiply(q) -}}
{% endfor %}
  }

{% call(i) parts.finish() %}exchange[{{ i }}]{% endcall %}
}
