/* In C for the bit fields, which Cython cannot declare: every held lock has one of these. */
#include <stdint.h>

typedef struct Timer {
    struct Timer *next;
    struct Timer **place; /* The pointer that points here; NULL when the timer is not set. */
    int64_t due_ms : 56;
    int64_t kind : 8; /* For the wheel's user. */
} Timer;
