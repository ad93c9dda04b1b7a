# Fixed histograms and counters. Each block is written by one engine, under its mutex. A block is
# only 64-bit integers, so that other processes can read it from a mapped file; fastlock/_metrics.py
# reads it in the order of these enums.

from libc.stdint cimport int64_t

cdef enum:
    SUB_BUCKET_BITS = 5  # 32 buckets per doubling: a bucket's middle is within 1.6% of any member.
    BUCKET_COUNT = 51 << SUB_BUCKET_BITS  # Up to 2**55 ns, over a year.
    MAX_GROUPS = 33

cdef enum Distribution:
    ACQUIRED_TIME, BUSY_TIME, FAILED_TIME, CANCELLED_TIME, HOLD_TIME
    ROUND_TRIP_TIME, RENEWAL_LAG, BATCH_SIZE
    DISTRIBUTION_COUNT

cdef enum Counter:
    WAITERS, LOCKS_HELD
    LOST_EXPIRED, LOST_GONE, LOST_UNRENEWED, LOST_CLOSED
    WAIT_TIMEOUTS, REQUEST_TIMEOUTS, RENEWALS, HAND_OVERS, RECONNECTIONS
    COUNTER_COUNT

cdef struct Histogram:
    int64_t total
    int64_t largest
    int64_t buckets[BUCKET_COUNT]

cdef struct MetricsData:
    int64_t counters[<int>COUNTER_COUNT]
    Histogram histograms[<int>DISTRIBUTION_COUNT]

cdef struct Meter:
    MetricsData* own  # This client's figures.
    MetricsData* pooled  # NULL, or a file that outlives the process.

METRICS_BYTES = sizeof(MetricsData)
METRICS_BUCKET_COUNT = BUCKET_COUNT
METRICS_SUB_BUCKET_BITS = SUB_BUCKET_BITS
METRICS_MAX_GROUPS = MAX_GROUPS


cdef inline void histogram_add(Histogram* histogram, int64_t sample) noexcept nogil:
    cdef int shift = max(0, 63 - SUB_BUCKET_BITS - leading_zeros(sample | 1))
    histogram.buckets[min(BUCKET_COUNT - 1, (shift << SUB_BUCKET_BITS) + (sample >> shift))] += 1
    # The total wraps rather than overflows; the reader takes it as unsigned.
    histogram.total = <int64_t>(<unsigned long long>histogram.total + sample)
    histogram.largest = max(histogram.largest, sample)


cdef inline void record(Meter* meter, Distribution distribution, int64_t sample) noexcept nogil:
    sample = max(0, sample)
    histogram_add(&meter.own.histograms[<int>distribution], sample)
    if meter.pooled != NULL:
        histogram_add(&meter.pooled.histograms[<int>distribution], sample)


cdef inline void increment(Meter* meter, Counter which, int amount) noexcept nogil:
    meter.own.counters[<int>which] += amount
    if meter.pooled != NULL:
        meter.pooled.counters[<int>which] += amount
