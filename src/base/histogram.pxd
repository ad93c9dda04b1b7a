# A fixed histogram with logarithmic buckets. Whoever owns it guards it.

from libc.stdint cimport int64_t

from fastlock._core.base.platform cimport leading_zeros

cdef enum:
    SUB_BUCKET_BITS = 5  # 32 buckets per doubling: a bucket's middle is within 1.6% of any member.
    BUCKET_COUNT = 51 << SUB_BUCKET_BITS  # Up to 2**55 ns, over a year.

cdef struct Histogram:
    int64_t total
    int64_t largest
    int64_t buckets[BUCKET_COUNT]


cdef inline void histogram_add(Histogram* histogram, int64_t sample) noexcept nogil:
    cdef int shift = max(0, 63 - SUB_BUCKET_BITS - leading_zeros(sample | 1))
    histogram.buckets[min(BUCKET_COUNT - 1, (shift << SUB_BUCKET_BITS) + (sample >> shift))] += 1
    # The total wraps rather than overflows; the reader takes it as unsigned.
    histogram.total = <int64_t>(<unsigned long long>histogram.total + sample)
    histogram.largest = max(histogram.largest, sample)
