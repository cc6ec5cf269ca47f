// The output before any update.
{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  if (i < {{ size(count) }}) { {{ write("out") }}(i, {{ read("base") }}(i)); }
}
