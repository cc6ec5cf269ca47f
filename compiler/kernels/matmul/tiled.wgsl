{% import "matmul/parts.wgsl" as parts with context %}
{% set quads = t.thread_k // 4 %}
{% set operands = [
  ("a", "m", m, t.threads_m, t.threads_n, t.thread_m, product.a_along_k, "ty"),
  ("b", "n", n, t.threads_n, t.threads_m, t.thread_n, product.b_along_k, "tx"),
] %}
{% set fetched = {"a": "vec4<f32>", "b": "vec2<u32>" if product.b_halves else "vec4<f32>"} %}
{# Threads that stash neighbours along k would meet in one bank, so each moves its reader's place by this. #}
{% macro twisted(reader, slice, quad, threads, others) -%}
{% set run = [quads, others] | min %}
({{ reader }} ^ (({{ slice }} * {{ run }}u + {{ quad }} % {{ run }}u) * {{ [8 // (run * t.slices), 1] | max }}u % {{ [threads, 8] | min }}u))
{%- endmacro %}
// out[m, n] = a[m, k] * b[k, n]. A workgroup owns {{ t.tile_m }} x {{ t.tile_n }} of out, a thread {{ t.thread_m }} x {{ t.thread_n }}, and a step covers {{ t.tile_k }} of k.
// Operands pass through workgroup memory as [buffer][slot][place][slice][reader]. Each thread fills one cell of every
// slot, and slot and place together count a reader's vectors. So from one access to the next only constant indices
// change, and bounds are checked once.
{% for name, side, extent, threads, others, each, along_k, _ in operands %}
{% set run = [quads, others] | min if along_k else 1 %}
var<workgroup> tile_{{ name }}: array<array<array<array<array<vec4<f32>, {{ threads }}>, {{ t.slices }}>, {{ others }}>, {{ t.slots[loop.index0] }}>, {{ t.buffers }}>;

// The place, slice and reader that a thread fetches for. Neighbouring threads read neighbouring memory.
fn cell_{{ name }}(thread: u32) -> vec3<u32> {
{% if along_k %}
  let place = thread / {{ run * t.slices * threads }}u * {{ run }}u + thread % {{ run }}u;
  return vec3(place, thread / {{ run }}u % {{ t.slices }}u, thread / {{ run * t.slices }}u % {{ threads }}u);
{% else %}
  return vec3(thread / {{ t.slices * threads }}u, thread / {{ threads }}u % {{ t.slices }}u, thread % {{ threads }}u);
{% endif %}
}

fn fetch_{{ name }}(batch: u32, first: u32, step: u32, slot: u32, cell: vec3<u32>) -> {{ fetched[name] }} {
{% set width = quads if along_k else each // 4 %}
{% if others % width == 0 %}
  let line = slot * {{ others // width }}u + cell.x / {{ width }}u;
  let along = cell.x % {{ width }}u;
{% else %}
  let line = slot / {{ width // others }}u;
  let along = slot % {{ width // others }}u * {{ others }}u + cell.x;
{% endif %}
{% if along_k %}
  let position = first + {{ "line * %du + cell.z" % threads if name == "a" else "(line / 4u * %du + cell.z) * 4u + line %% 4u" % threads }};
  let {{ side }} = {{ parts.clamped("position", extent, threads * each) }};
  let k4 = step * {{ t.tile_k // 4 }}u + cell.y * {{ quads }}u + along;
{% else %}
  let position = first / 4u + along * {{ threads }}u + cell.z;
  let {{ side }}4 = {{ parts.clamped("position", ceil_div(extent, 4), threads * each // 4) }};
  let k = step * {{ t.tile_k }}u + cell.y * {{ t.thread_k }}u + line;
{% endif %}
{% if k % t.tile_k != 0 %}
  if ({{ "k4 >= " ~ size(ceil_div(k, 4)) if along_k else "k >= " ~ size(k) }}) { return {{ fetched[name] }}(); }
{% endif %}
{% set at = [side, "k4"] if along_k else [side ~ "4", "k"] %}
{% if name == "b" and product.b_halves %}
  return {{ buffer(product.b_halves, "vec2<u32>") }}[{{ read("b_vector") }}(batch, k, n4)];
}

// float16 weights stay packed until they are stashed, so that no thread waits for them a step early.
fn widen(halves: vec2<u32>) -> vec4<f32> {
  return vec4(unpack2x16float(halves.x), unpack2x16float(halves.y));
{% else %}
  return {{ read(name, "k" if along_k else side) }}(batch, {{ (at if name == "a" else at | reverse) | join(", ") }});
{% endif %}
}

{% endfor %}
{{ parts.store_functions(false) }}
{# The condition holds for the threads that have a vector to fetch for the slot. #}
{% macro each_slot() %}
{% for name, side, _, _, others, each, _, _ in operands %}
{% for first in range(0, quads * each, others) %}
{% set rest = quads * each - first %}
{{ caller(name, side, loop.index0, "if (%s_cell.x < %du) " % (name, rest) if rest < others else "") }}
{% endfor %}
{% endfor %}
{% endmacro %}
{% macro fetch(step) %}
  if ({{ step }} < end_step) {
{% call(name, side, slot, condition) each_slot() %}    {{ condition }}{ next_{{ name }}_{{ slot }} = fetch_{{ name }}(batch, first_{{ side }}, {{ step }}, {{ slot }}u, {{ name }}_cell); }{% endcall %}
  }
{%- endmacro %}
{{ main(t.threads) }} {
{{ parts.locate_tile() }}
  let slice = thread / {{ t.threads_m * t.threads_n }}u % {{ t.slices }}u;
  // Pairs of threads share their columns, and pairs of pairs their rows, which halves the reads of workgroup memory.
  let tx = thread / 2u % {{ t.threads_n }}u;
  let ty = (thread / {{ 2 * t.threads_n }}u * 2u + thread % 2u) % {{ t.threads_m }}u;
{% for name, _, _, threads, others, _, along_k, _ in operands %}
  let {{ name }}_cell = cell_{{ name }}(thread);
  let {{ name }}_reader = {{ twisted(name ~ "_cell.z", name ~ "_cell.y", name ~ "_cell.x", threads, others) if along_k else name ~ "_cell.z" }};
{% endfor %}
{% call(name, side, slot, condition) each_slot() %}  var next_{{ name }}_{{ slot }} = {{ fetched[name] }}();{% endcall %}
{{ fetch("first_step") }}

  for (var step = first_step; step < end_step; step++) {
    let buffer = step % {{ t.buffers }}u;
{% if t.buffers == 1 %}
    workgroupBarrier();
{% endif %}
{% call(name, side, slot, condition) each_slot() %}    tile_{{ name }}[buffer][{{ slot }}][{{ name }}_cell.x][{{ name }}_cell.y][{{ name }}_reader] = {{ ("widen(next_%s_%d)" if name == "b" and product.b_halves else "next_%s_%d") % (name, slot) }};{% endcall %}
    // Before the barrier, or the driver moves these loads to the end of the step to spare registers.
{{ fetch("step + 1u") | indent(2, first=true) }}
    workgroupBarrier();
{% for q in range(quads) %}
{% for name, _, _, threads, others, each, along_k, own in operands %}
    let {{ name }}_{{ q }} = {{ twisted(own, "slice", q ~ "u", threads, others) if along_k else own }};
{% for i in range(each) %}
{% set vector = i * quads + q if along_k else q * each + i %}
    let {{ name }}_{{ q }}_{{ i }} = tile_{{ name }}[buffer][{{ vector // others }}][{{ vector % others }}][slice][{{ name }}_{{ q }}];
{% endfor %}
{% endfor %}
{{ parts.multiply(q) -}}
{% endfor %}
  }

{% set slots = t.slots | max %}
{% set name, _, _, threads, _, _, _, _ = operands[t.slots.index(slots)] %}
{% call(slot, _, slice) parts.finish(1) %}tile_{{ name }}[{{ "(%s) / %du" % (slot, slots) if t.buffers > 1 else 0 }}][{{ "(%s) %% %du" % (slot, slots) if t.buffers > 1 else slot }}][owner / {{ threads }}u][{{ slice }}][owner % {{ threads }}u]{% endcall %}
}
