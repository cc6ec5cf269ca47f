// A thread joins one update into its place.
{{ main(threads) }} {
  let j = workgroup_index(group, groups) * {{ threads }}u + thread;
  if (j >= {{ size(count) }}) { return; }
  let place = u32({{ read("place") }}(j));
  if (place >= {{ size(places) }}) { return; }
  let update = {{ read("update") }}(j);
{% if atomic %}
  {{ atomic }}(&{{ output("out", "atomic<" ~ element ~ ">") }}[place], update);
{% else %}
  // WGSL has no atomic for this, so try until no other thread has come in between.
  var bits = atomicLoad(&{{ output("out", "atomic<u32>") }}[place]);
  loop {
    let held = bitcast<{{ element }}>(bits);
    let attempt = atomicCompareExchangeWeak(&{{ output("out", "atomic<u32>") }}[place], bits, bitcast<u32>({{ joined }}));
    if (attempt.exchanged) { break; }
    bits = attempt.old_value;
  }
{% endif %}
}
