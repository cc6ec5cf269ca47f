// One thread computes {{ "four elements" if lanes > 1 else "one element" }} of the output.
{{ main(threads) }} {
  let i = workgroup_index(group, groups) * {{ threads }}u + thread;
  if (i < {{ size(count) }}) { {{ write("out", "i" if lanes > 1 else none) }}(i); }
}
