{% import "matmul/parts.wgsl" as parts with context %}
{% set quads = t.thread_k // 4 %}
{% set tile_k4 = t.tile_k // 4 %}
{% set twist = [8 // tile_k4, 1] | max %}
{% set operands = [
  ("a", "m", m, t.threads_m, t.thread_m, product.a_along_k, "ty"),
  ("b", "n", n, t.threads_n, t.thread_n, product.b_along_k, "tx"),
] %}
// out[m, n] = a[m, k] * b[k, n]. A workgroup owns {{ t.tile_m }} x {{ t.tile_n }} of out, a thread {{ t.thread_m }} x {{ t.thread_n }}, and a step covers {{ t.tile_k }} of k.
// Operands pass through workgroup memory as [buffer][a thread's vector][thread]. The main loop's middle index is
// constant, so bounds checks stay outside it, and neighbouring threads read neighbouring banks.
{% for name, side, extent, threads, each, along_k, _ in operands %}
var<workgroup> tile_{{ name }}: array<array<array<vec4<f32>, {{ t.slices * threads }}>, {{ quads * each }}>, {{ t.buffers }}>;

fn fetch_{{ name }}(batch: u32, first: u32, step: u32, i: u32) -> vec4<f32> {
{% if along_k %}
  let line = i / {{ tile_k4 }}u;
{% if name == "a" %}
  let position = first + line;
{% else %}
  let vector = line / {{ threads }}u;
  let position = first + (vector / 4u * {{ threads }}u + line % {{ threads }}u) * 4u + vector % 4u;
{% endif %}
  let {{ side }} = {{ parts.clamped("position", extent, threads * each) }};
  let k4 = step * {{ tile_k4 }}u + i % {{ tile_k4 }}u;
{% else %}
  let position = first / 4u + i % {{ threads * each // 4 }}u;
  let {{ side }}4 = {{ parts.clamped("position", ceil_div(extent, 4), threads * each // 4) }};
  let k = step * {{ t.tile_k }}u + i / {{ threads * each // 4 }}u;
{% endif %}
{% if k % t.tile_k != 0 %}
  if ({{ "k4 >= " ~ size(ceil_div(k, 4)) if along_k else "k >= " ~ size(k) }}) { return vec4<f32>(); }
{% endif %}
{% set at = [side, "k4"] if along_k else [side ~ "4", "k"] %}
  return {{ read(name, "k" if along_k else side) }}(batch, {{ (at if name == "a" else at | reverse) | join(", ") }});
}

fn stash_{{ name }}(buffer: u32, i: u32, value: vec4<f32>) {
{% if along_k %}
  let line = i / {{ tile_k4 }}u;
  let k4 = i % {{ tile_k4 }}u;
  let reader = (line ^ (k4 * {{ twist }}u % 8u)) % {{ threads }}u;  // twisted, so that these stores spread over the banks too
  tile_{{ name }}[buffer][k4 % {{ quads }}u * {{ each }}u + line / {{ threads }}u][k4 / {{ quads }}u * {{ threads }}u + reader] = value;
{% else %}
  let position = i % {{ threads * each // 4 }}u;
  let k = i / {{ threads * each // 4 }}u;
  let vector = k % {{ t.thread_k }}u * {{ each // 4 }}u + position / {{ threads }}u;
  tile_{{ name }}[buffer][vector][k / {{ t.thread_k }}u * {{ threads }}u + position % {{ threads }}u] = value;
{% endif %}
}

{% endfor %}
{{ parts.store_functions(false) }}
{% macro each_vector(is_guarded=true) %}
{% for name, side, _, threads, each, _, _ in operands %}
{% for first in range(0, threads * each * tile_k4, t.threads) %}
{% set rest = threads * each * tile_k4 - first %}
{% set statement = caller(name, side, loop.index0, "thread + %du" % first) %}
{{ statement if rest >= t.threads or not is_guarded else "    if (thread < %du) { %s }" % (rest, statement | trim) }}
{% endfor %}
{% endfor %}
{% endmacro %}
{% macro fetch(slot, ahead) %}
    if ({{ ahead }} < end_step) {
{% call(name, side, number, i) each_vector() %}      next_{{ name }}_{{ slot }}_{{ number }} = fetch_{{ name }}(batch, first_{{ side }}, {{ ahead }}, {{ i }});{% endcall %}
    }
{%- endmacro %}
{{ main(t.threads) }} {
{{ parts.locate_tile() }}
  let slice = thread / {{ t.threads_m * t.threads_n }}u;
{% if t.threads_m > 1 %}
  // Pairs of threads share their columns, and pairs of pairs their rows, which halves the reads of workgroup memory.
  let tx = thread / 2u % {{ t.threads_n }}u;
  let ty = (thread / {{ 2 * t.threads_n }}u * 2u + thread % 2u) % {{ t.threads_m }}u;
{% else %}
  let tx = thread % {{ t.threads_n }}u;
  let ty = 0u;
{% endif %}
{% for slot in range(t.prefetch) %}
{% call(name, side, number, i) each_vector(false) %}  var next_{{ name }}_{{ slot }}_{{ number }} = vec4<f32>();{% endcall %}
{{ fetch(slot, "first_step + %du" % slot) }}
{% endfor %}

  for (var step = first_step; step < end_step; step += {{ t.prefetch }}u) {
{% for slot in range(t.prefetch) %}
  {{ "if (step + %du < end_step) " % slot if slot }}{
    let buffer = {{ "%du" % (slot % t.buffers) if t.prefetch % t.buffers == 0 else "(step + %du) %% 2u" % slot }};
{% if t.buffers == 1 %}
    workgroupBarrier();
{% endif %}
{% call(name, side, number, i) each_vector() %}    stash_{{ name }}(buffer, {{ i }}, next_{{ name }}_{{ slot }}_{{ number }});{% endcall %}
    workgroupBarrier();
{{ fetch(slot, "step + %du" % (slot + t.prefetch)) }}
{% for q in range(quads) %}
{% for name, _, _, threads, each, along_k, own in operands %}
{% set reader = "(%s ^ ((slice * %du + %du) * %du %% 8u)) %% %du" % (own, quads, q, twist, threads) if along_k else own %}
    let {{ name }}_{{ q }} = slice * {{ threads }}u + {{ reader }};
{% for vector in range(each) %}
    let {{ name }}_{{ q }}_{{ vector }} = tile_{{ name }}[buffer][{{ q * each + vector }}][{{ name }}_{{ q }}];
{% endfor %}
{% endfor %}
{{ parts.multiply(q) -}}
{% endfor %}
  }
{% endfor %}
  }

{% set name, _, _, threads, each, _, _ = operands[0 if t.tile_m >= t.tile_n else 1] %}
{% set width = t.slices * threads %}
{% call(i) parts.finish() %}tile_{{ name }}[({{ i }}) / {{ width * quads * each }}u][({{ i }}) / {{ width }}u % {{ quads * each }}u][({{ i }}) % {{ width }}u]{% endcall %}
}
