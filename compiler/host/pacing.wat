;; Cuts a list into submissions, and a long dispatch into ranges of workgroups. pacing.py defines the constants.
;; Work is counted in the operations of work.py.

(global $slice (mut i64) (i64.const 0))           ;; the work of $SLICE_MS; 0 until a run needs it
(global $shown (mut f64) (f64.const 0))           ;; the best speed of recent lists, in work a millisecond
(global $was_long (mut i32) (i32.const 0))        ;; whether the last list that was timed took long
(global $list_work (mut i64) (i64.const 0))
(global $slice_start (mut i64) (i64.const 0))     ;; $list_work where the present slice began
(global $submission_start (mut i64) (i64.const 0))
(global $kernel_work (mut i64) (i64.const 0))     ;; of the kernel whose dispatches are being written
(global $range_work (mut i64) (i64.const 0))      ;; of each range of the last dispatch that was cut

(func $start_pacing
  (if (i64.eqz (global.get $slice)) (then (global.set $slice (call $first_slice))))
  (global.set $list_work (i64.const 0))
  (global.set $slice_start (i64.const 0))
  (global.set $submission_start (i64.const 0)))

;; Whether `$work` more would take what began at `$start` past `$most`, unless that is still empty.
(func $overruns (param $start i64) (param $work i64) (param $most i64) (result i32)
  (local $so_far i64)
  (local.set $so_far (i64.sub (global.get $list_work) (local.get $start)))
  (i32.and (i64.gt_s (local.get $so_far) (i64.const 0))
           (i64.gt_s (call $add (local.get $so_far) (local.get $work)) (local.get $most))))

;; Counts the next dispatch's work, but first ends the submission, or the slice too, if that would be too long.
(func $count_work (param $work i64)
  (local $ends_slice i32)
  (local.set $ends_slice (call $overruns (global.get $slice_start) (local.get $work) (global.get $slice)))
  (if (local.get $ends_slice) (then (global.set $slice_start (global.get $list_work))))
  (if (i32.or (local.get $ends_slice)
              (call $overruns (global.get $submission_start) (local.get $work) (global.get $MOST_SUBMISSION))) (then
    (call $command (global.get $SUBMIT) (i32.const 1))
    (call $word (local.get $ends_slice))
    (global.set $submission_start (global.get $list_work))))
  (global.set $list_work (call $add (global.get $list_work) (local.get $work))))

;; Comes before a DISPATCH that is one of `$count` of its kernel, which are taken to be equally long.
(func $count_dispatch (param $count i64)
  (call $count_work (i64.div_s (global.get $kernel_work) (local.get $count))))

;; Likewise for one whose shader takes a range. Returns how many of its `$workgroups` each range gets.
(func $count_range (param $count i64) (param $workgroups i64) (result i64)
  (local $work i64) (local $ranges i64) (local $length i64)
  (local.set $work (i64.div_s (global.get $kernel_work) (local.get $count)))
  (local.set $length (call $max (global.get $LEAST_RANGE)
    (call $min (global.get $MOST_RANGE) (i64.mul (global.get $slice) (i64.const 2)))))
  (local.set $ranges (call $min (call $ceil_div (local.get $work) (local.get $length))
    (i64.div_u (local.get $workgroups) (i64.extend_i32_u (call $least_workgroups)))))
  (if (i64.le_s (local.get $ranges) (i64.const 1)) (then
    (call $count_work (local.get $work))
    (return (local.get $workgroups))))
  (local.set $length (call $min (call $ceil_div (local.get $workgroups) (local.get $ranges)) (i64.const 65535)))
  (global.set $range_work (i64.div_s (local.get $work) (call $ceil_div (local.get $workgroups) (local.get $length))))
  (call $count_work (global.get $range_work))
  (local.get $length))

(func $ceil_div (param $a i64) (param $b i64) (result i64)
  (i64.add (i64.div_s (i64.sub (local.get $a) (i64.const 1)) (local.get $b)) (i64.const 1)))

;; Turns the DISPATCH just written, of `$words` words, into one for each `$length` of its workgroups. Each gets a copy
;; of the uniforms, of `$size` bytes, with its first workgroup at the byte `$field`. `$memo` is room for $open_uniforms.
;; Commands and uniforms may move meanwhile, so places in them are kept as offsets.
(func $cut_into_ranges (param $length i64) (param $workgroups i64) (param $words i32) (param $size i32)
                       (param $field i32) (param $memo i32)
  (local $model i32) (local $uniforms i32) (local $first i64) (local $at i32) (local $bytes i32)
  (if (i32.or (global.get $fault) (i64.ge_s (local.get $length) (local.get $workgroups))) (then (return)))
  (local.set $bytes (i32.shl (local.get $words) (i32.const 2)))
  (local.set $at (i32.sub (global.get $commands) (local.get $bytes)))
  (local.set $model (i32.sub (local.get $at) (global.get $commands_start)))
  (local.set $uniforms (i32.load offset=24 (local.get $at)))
  (i32.store offset=12 (local.get $at) (i32.wrap_i64 (local.get $length)))
  (i32.store offset=16 (local.get $at) (i32.const 1))
  (local.set $first (local.get $length))
  (loop $next
    (call $count_work (global.get $range_work))
    (i64.store (local.get $memo) (i64.const 0))
    (drop (call $open_uniforms (local.get $memo) (local.get $size)))
    (call $command (global.get $DISPATCH) (i32.sub (local.get $words) (i32.const 1)))
    (if (global.get $fault) (then (return)))
    (memory.copy (global.get $uniforms) (i32.add (global.get $uniforms_start) (local.get $uniforms)) (local.get $size))
    (i32.store (i32.add (global.get $uniforms) (local.get $field)) (i32.wrap_i64 (local.get $first)))
    (global.set $uniforms (i32.add (global.get $uniforms) (local.get $size)))
    (local.set $at (i32.sub (global.get $commands) (i32.const 4)))
    (memory.copy (local.get $at) (i32.add (global.get $commands_start) (local.get $model)) (local.get $bytes))
    (i32.store offset=12 (local.get $at)
      (i32.wrap_i64 (call $min (local.get $length) (i64.sub (local.get $workgroups) (local.get $first)))))
    (i32.store offset=24 (local.get $at) (i32.load offset=8 (local.get $memo)))
    (global.set $commands (i32.add (local.get $at) (local.get $bytes)))
    (local.set $first (i64.add (local.get $first) (local.get $length)))
    (br_if $next (i64.lt_s (local.get $first) (local.get $workgroups)))))

;; A list with this work, an f32's bits, took so long. Returns 1 if later lists may differ from earlier ones.
;; Much else can make a list seem slow, and nothing makes it seem fast. So one list can lengthen a slice, but it takes
;; two long ones in a row, or one of a second, to shorten it. A change by less than half is not worth new lists.
(func (export "learn") (param $work i32) (param $ms f64) (result i32)
  (local $is_long i32) (local $is_slow i32) (local $wanted i64)
  (if (i32.eqz (i32.and (i32.ne (local.get $work) (i32.const 0)) (f64.ge (local.get $ms) (f64.const 0))))
    (then (return (i32.const 0))))
  (local.set $is_long (f64.gt (local.get $ms) (f64.mul (global.get $SLICE_MS) (f64.const 3))))
  (local.set $is_slow (i32.or (i32.and (local.get $is_long) (global.get $was_long))
                              (f64.gt (local.get $ms) (f64.const 1000))))
  (global.set $was_long (local.get $is_long))
  (global.set $shown (f64.max
    (f64.mul (global.get $shown) (select (f64.const 0.5) (f64.const 1) (local.get $is_slow)))
    ;; A page's clock may tell only whole milliseconds.
    (f64.div (f64.promote_f32 (f32.reinterpret_i32 (local.get $work))) (f64.add (local.get $ms) (f64.const 1)))))
  (local.set $wanted (call $max (i64.div_u (call $first_slice) (i64.const 64))
    (call $min (global.get $MOST_SLICE) (i64.trunc_sat_f64_s (f64.mul (global.get $shown) (global.get $SLICE_MS))))))
  (if (i32.eqz (i32.or (i64.ge_s (local.get $wanted) (i64.mul (global.get $slice) (i64.const 2)))
        (i32.and (local.get $is_slow) (i64.le_s (i64.mul (local.get $wanted) (i64.const 2)) (global.get $slice)))))
    (then (return (i32.const 0))))
  (global.set $slice (local.get $wanted))
  (i32.const 1))
