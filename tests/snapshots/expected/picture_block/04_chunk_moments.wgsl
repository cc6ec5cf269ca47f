// The moments of each channel over a chunk of positions. Sums are taken about a sample, so that no square cancels.
var<workgroup> means: array<vec4<f32>, 256>;
var<workgroup> deviations: array<vec4<f32>, 256>;
var<workgroup> counts: array<f32, 256>;

fn work(thread: u32, group: vec3<u32>, groups: vec3<u32>) {
  let index = workgroup_index(group, groups);
  let chunk = index / 32u;
  let n = chunk / 4u;
  let c4 = index % 32u * 1u + thread % 1u;
  let first = chunk % 4u * 4096u + thread / 1u;
  let is_inside = n < 1u && c4 < 32u;
  var count = 0.0;
  var mean = vec4(0.0);
  var squares = vec4(0.0);
  if (is_inside && first < 16384u) {
    let sample = read_x_c4(n, first, c4);
    var sum = vec4(0.0);
    for (var step = 0u; step < 4096u; step += 1024u) {
      let at0 = first + step + 0u;
      let x0 = read_x_c4(n, select(first, at0, at0 < 16384u), c4) - sample;
      let at1 = first + step + 256u;
      let x1 = read_x_c4(n, select(first, at1, at1 < 16384u), c4) - sample;
      let at2 = first + step + 512u;
      let x2 = read_x_c4(n, select(first, at2, at2 < 16384u), c4) - sample;
      let at3 = first + step + 768u;
      let x3 = read_x_c4(n, select(first, at3, at3 < 16384u), c4) - sample;
      count += f32(at0 < 16384u); sum += x0; squares += x0 * x0;
      count += f32(at1 < 16384u); sum += x1; squares += x1 * x1;
      count += f32(at2 < 16384u); sum += x2; squares += x2 * x2;
      count += f32(at3 < 16384u); sum += x3; squares += x3 * x3;
    }
    mean = sample + sum / count;
    squares = max(squares - sum * sum / count, vec4(0.0));
  }
  counts[thread] = count;
  means[thread] = mean;
  deviations[thread] = squares;
  workgroupBarrier();
  if (thread >= 1u || !is_inside) { return; }
  for (var other = thread + 1u; other < 256u; other += 1u) {
    let share = counts[other] / (count + counts[other]);
    let gap = means[other] - mean;
    squares += deviations[other] + gap * share * count * gap;
    mean += gap * share;
    count += counts[other];
  }
  partial[(chunk * 32u + c4) * 4u + 0u] = vec4(count, mean[0], squares[0], 0.0);
  partial[(chunk * 32u + c4) * 4u + 1u] = vec4(count, mean[1], squares[1], 0.0);
  partial[(chunk * 32u + c4) * 4u + 2u] = vec4(count, mean[2], squares[2], 0.0);
  partial[(chunk * 32u + c4) * 4u + 3u] = vec4(count, mean[3], squares[3], 0.0);
}

@compute @workgroup_size(256)
fn main(
  @builtin(local_invocation_index) thread: u32,
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
) {
  work(thread, group, groups);
  var turns = 0u;
  while (turns < groups.z + 2u) { turns++; }
  if (turns < 3u) { report_fault(4294967295u); }
}

fn workgroup_index(group: vec3<u32>, groups: vec3<u32>) -> u32 { return group.y * groups.x + group.x; }

fn read_x_c4(n: u32, position: u32, c4: u32) -> vec4<f32> {
  let t0 = load_in0(c4 * 65536u + position);
  let t1 = load_in0(c4 * 65536u + position + 16384u);
  let t2 = load_in0(c4 * 65536u + position + 32768u);
  let t3 = load_in0(c4 * 65536u + position + 49152u);
  return vec4(t0, t1, t2, t3);
}

@group(0) @binding(0) var<storage, read> in0: array<f32>;
@group(0) @binding(1) var<storage, read_write> partial: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> status: atomic<u32>;
struct Sizes {
  s0: u32,
}
@group(0) @binding(3) var<uniform> sizes: Sizes;
fn load_in0(i: u32) -> f32 { return in0[i]; }
fn report_fault(number: u32) { if (atomicLoad(&status) == 0u) { atomicStore(&status, sizes.s0 + number); } }
