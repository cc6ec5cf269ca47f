;; Tensors larger than a binding. Such a tensor lies in pages: page `p` of buffer `b` is the buffer `b + p * PAGE_STRIDE`.
;; A dispatch binds a window of it, which is a copy where it crosses from one page to the next or is not aligned.

;; The device's largest binding, in bytes. Pages are never smaller than the target's.
(func (export "limit") (param $bytes f64)
  (global.set $page (call $max (global.get $page) (call $min (i64.const 0x3fffffc0)
    (i64.and (i64.shr_u (i64.trunc_sat_f64_u (local.get $bytes)) (i64.const 2)) (i64.const -64))))))

(func $length (param $buffer i32) (result i64)
  (i64.load32_u (i32.add (global.get $LENGTHS) (i32.shl (local.get $buffer) (i32.const 2)))))

(func $set_length (param $buffer i32) (param $words i64)
  (i64.store32 (i32.add (global.get $LENGTHS) (i32.shl (local.get $buffer) (i32.const 2))) (local.get $words)))

(func $is_paged (param $buffer i32) (result i32)
  (i64.gt_s (call $length (local.get $buffer)) (global.get $page)))

(func $page_of (param $buffer i32) (param $word i64) (result i32)
  (i32.add (local.get $buffer)
    (i32.mul (global.get $PAGE_STRIDE) (i32.wrap_i64 (i64.div_u (local.get $word) (global.get $page))))))

(func $left_in_page (param $word i64) (result i64)
  (i64.sub (global.get $page) (i64.rem_u (local.get $word) (global.get $page))))

(func $bytes_into_page (param $word i64) (result i32)
  (call $bytes (i64.rem_u (local.get $word) (global.get $page))))

;; The buffer holds a tensor of this many words from here on.
(func $allocate (param $buffer i32) (param $words i64)
  (local $done i64)
  (drop (call $narrow (local.get $words) (i64.const 0)
    (call $min (i64.const 0x7fffffff) (i64.mul (global.get $page) (i64.extend_i32_u (global.get $MOST_PAGES))))
    (global.get $SIZE_FAULT)))
  (if (global.get $fault) (then (return)))
  (call $set_length (local.get $buffer) (local.get $words))
  (loop $pages
    (call $need (call $page_of (local.get $buffer) (local.get $done))
      (call $min (global.get $page) (i64.sub (local.get $words) (local.get $done))))
    (local.set $done (i64.add (local.get $done) (global.get $page)))
    (br_if $pages (i64.lt_s (local.get $done) (local.get $words)))))

;; Before an input or an output.
(func $tell_pages (param $buffer i32)
  (if (call $is_paged (local.get $buffer)) (then
    (call $command (global.get $PAGES) (i32.const 2))
    (call $word (call $bytes (global.get $page))) (call $word (global.get $PAGE_STRIDE)))))

(func $copy (param $source i32) (param $from i64) (param $target i32) (param $to i64) (param $words i64)
  (local $now i64)
  (if (i64.eqz (local.get $words)) (then (return)))
  (drop (call $unsigned (local.get $from))) (drop (call $unsigned (local.get $to)))
  (drop (call $unsigned (local.get $words)))
  (loop $pages
    (if (global.get $fault) (then (return)))
    (local.set $now (call $min (local.get $words)
      (call $min (call $left_in_page (local.get $from)) (call $left_in_page (local.get $to)))))
    (call $command (global.get $COPY) (i32.const 5))
    (call $word (call $page_of (local.get $source) (local.get $from))) (call $word (call $bytes_into_page (local.get $from)))
    (call $word (call $page_of (local.get $target) (local.get $to))) (call $word (call $bytes_into_page (local.get $to)))
    (call $word (call $bytes (local.get $now)))
    (local.set $from (i64.add (local.get $from) (local.get $now)))
    (local.set $to (i64.add (local.get $to) (local.get $now)))
    (br_if $pages (i64.gt_s (local.tee $words (i64.sub (local.get $words) (local.get $now))) (i64.const 0)))))

;; A fault that tells both sizes, unless this many words fit a binding.
(func $require_fit (param $words i64) (param $index i32)
  (if (i64.gt_s (local.get $words) (global.get $page)) (then
    (call $value (f64.convert_i64_s (local.get $words))) (call $value (f64.convert_i64_s (global.get $page)))
    (call $fail (local.get $index)))))

(func $window_words (param $buffer i32) (param $start i64) (param $end i64) (result i64)
  (call $max (i64.const 0) (i64.sub (call $min (local.get $end) (call $length (local.get $buffer))) (local.get $start))))

(func $lies_in_place (param $start i64) (param $words i64) (result i32)
  (i32.and (i64.eqz (i64.and (local.get $start) (i64.const 63)))
           (i64.le_s (local.get $words) (call $left_in_page (local.get $start)))))

;; Whether a window can be bound where it lies, or else takes a copy of at most `$most` words.
(func $window_fits (param $buffer i32) (param $start i64) (param $end i64) (param $most i64) (result i32)
  (local $words i64)
  (local.set $words (call $window_words (local.get $buffer) (local.get $start) (local.get $end)))
  (i32.or (i64.le_s (local.get $words) (local.get $most)) (call $lies_in_place (local.get $start) (local.get $words))))

;; Writes the buffer and the offset to bind at `$place`. A window that does not lie in place is copied to `$spare`.
(func $open_window (param $buffer i32) (param $start i64) (param $end i64) (param $spare i32) (param $place i32)
                   (param $index i32)
  (local $words i64)
  (local.set $words (call $window_words (local.get $buffer) (local.get $start) (local.get $end)))
  (call $require_fit (local.get $words) (local.get $index))
  (i64.store (local.get $place) (i64.extend_i32_u (local.get $buffer)))
  (if (i32.or (global.get $fault) (i64.eqz (local.get $words))) (then (return)))
  (if (call $lies_in_place (local.get $start) (local.get $words))
    (then
      (i32.store (local.get $place) (call $page_of (local.get $buffer) (local.get $start)))
      (i32.store offset=4 (local.get $place) (call $bytes_into_page (local.get $start))))
    (else
      (i32.store (local.get $place) (local.get $spare))
      (call $need (local.get $spare) (local.get $words))
      (call $copy (local.get $buffer) (local.get $start) (local.get $spare) (i64.const 0) (local.get $words)))))

(func $bind_window (param $place i32)
  (call $word (i32.load (local.get $place))) (call $word (i32.load offset=4 (local.get $place))) (call $word (i32.const 0)))

;; For a window that was written to.
(func $close_window (param $buffer i32) (param $start i64) (param $end i64) (param $spare i32) (param $place i32)
  (if (i32.eq (i32.load (local.get $place)) (local.get $spare)) (then
    (call $copy (local.get $spare) (i64.const 0) (local.get $buffer) (local.get $start)
      (call $window_words (local.get $buffer) (local.get $start) (local.get $end))))))

;; `$count`, or fewer if the next range can then start at a multiple of 64, where its windows lie in place.
(func $aligned_count (param $first i64) (param $count i64) (param $extent i64) (result i64)
  (local $end i64) (local $fewer i64)
  (local.set $end (i64.add (local.get $first) (local.get $count)))
  (local.set $fewer (i64.sub (i64.and (local.get $end) (i64.const -64)) (local.get $first)))
  (select (local.get $fewer) (local.get $count)
    (i32.and (i64.lt_s (local.get $end) (local.get $extent)) (i64.gt_s (local.get $fewer) (i64.const 0)))))
