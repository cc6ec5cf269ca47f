// Merges {{ ways }} sorted runs of (key, position) into one. A thread moves one element to its place.
{% set pairs = buffer(source, "vec2<u32>") %}
fn run_length(run: u32) -> u32 { return min({{ size(held) }}, {{ size(length) }} - run * {{ run }}u); }

// How many elements of a run come before `key`. Those of an earlier run also do where they are equal.
fn count_before(row: u32, run: u32, key: u32, is_earlier: bool) -> u32 {
  let start = row * {{ size(pitch) }} + run * {{ size(held) }};
  var low = 0u;
  var high = run_length(run);
  while (low < high) {
    let middle = (low + high) / 2u;
    let rival = {{ pairs }}[start + middle].x;
    if (rival < key || (is_earlier && rival == key)) { low = middle + 1u; } else { high = middle; }
  }
  return low;
}

{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  let row = i / max({{ size(span) }}, 1u);
  let offset = i - row * {{ size(span) }};
  let own = offset / max({{ size(held) }}, 1u);
  var rank = offset - own * {{ size(held) }};
  if (row >= {{ size(rows) }} || rank >= run_length(own)) { return; }

  let pair = {{ pairs }}[row * {{ size(pitch) }} + offset];
  let merged = own / {{ ways }}u;
  for (var run = merged * {{ ways }}u; run < min((merged + 1u) * {{ ways }}u, {{ size(runs) }}); run++) {
    if (run != own) { rank += count_before(row, run, pair.x, run < own); }
    if (rank >= {{ size(kept) }}) { return; }
  }
{% if is_last is not false %}
  if ({{ size(is_last) }}) { {{ write("out") }}(row, rank, i32(pair.y)); }
{% endif %}
{% if is_last is not true %}
  {{ buffer(target, "vec2<u32>", writable=True) }}[row * {{ size(pitch) }} + merged * {{ size(kept) }} + rank] = pair;
{% endif %}
}
