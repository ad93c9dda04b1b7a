/* The plain lock and its wait queue, for three clients that each want one hold. ci/model checks it.
 *
 * Steps interleave freely with ticks of time, so any client or message can pause for any length of
 * time. Any message can be lost. An offer can come twice, and a request can run again long after.
 * Any request may use the ordinary script in place of the queue's, as other makes of client do.
 *
 * One holder: a client that trusts its hold has its field in the lock.
 * A whole lease: a client that enters on an offer has all of its lease on the server.
 * Few can cost a lease: only the first waiter has an entry with its whole lease.
 * No stuck lock: from any state, once faults end, every live waiter has its turn within CALM_TICKS.
 *
 * Attempt numbers are not stored. Sending an attempt marks older entries and offers as outdated,
 * which is all that comparing the numbers would show.
 *
 * It is a model, written beside the code and not derived from it. It leaves out re-entry, tokens,
 * the fair and read/write locks, hand-overs within a process, replicas, clock drift, and which
 * waiters listen for releases. Each client takes the lock once, a lease is two ticks and a
 * reservation one, and only one repeated request is in the network at a time.
 */
#define N 3
#define NOBODY N
#define LEASE 2
#define RESERVATION 1
#define CALM_TICKS 9

mtype = {
  Idle, Asking, Refused, Won, Asleep, Holding, Renewing, Renewed, Releasing, Done
};

typedef Client {
  mtype state = Idle;
  unsigned trusted : 2;  /* Ticks of validity left. */
  unsigned promised : 2; /* What the request under way would give, counted from its send. */
  bit has_offer;         /* A message is on its way, or is kept until the refusal comes. */
  bit offer_is_current;
  bit offer_is_whole;
  bit offer_is_fresh;    /* No more time has passed since the send than the server has counted. */
  bit entry_is_whole;    /* It asked while it was first. */
  bit entry_is_current;
  bit entry_is_prompt   /* Its attempt ran in the tick in which it was sent. */
};
Client client[N];

/* The server. */
byte holder = NOBODY, ttl, length;
byte queue[N] = NOBODY;
bit has_marker; /* The field `holder` of the entries. */

/* A copy of a request, whose reply nobody awaits. */
mtype late_request;
byte late_client;

hidden byte c, i, at, first, ticks, busy, is_won;

#define IS_WAITING(k) \
  (client[k].state == Asking || client[k].state == Refused || client[k].state == Asleep)
#define TRUSTS(k) (client[k].trusted > 0)
#define IS_OVER(k) (client[k].state == Idle || client[k].state == Done)
#define IS_SHORT_OR_FIRST(k) (!client[k].entry_is_whole || queue[0] == k)
#define IS_QUEUED(k) (queue[0] == k || queue[1] == k || queue[2] == k)

inline leave_queue(k) {
  at = 0;
  for (i : 0 .. N - 1) {
    if
    :: queue[i] != k -> queue[at] = queue[i]; at++
    :: else
    fi
  };
  if
  :: at < N -> queue[N - 1] = NOBODY; length--
  :: else
  fi;
  client[k].entry_is_whole = 0;
  client[k].entry_is_current = 0;
  client[k].entry_is_prompt = 0
}

inline run_acquire(k, in_queue, is_current, grace_is_over) {
  is_won = holder == k;
  if
  :: holder == NOBODY && (!in_queue || length == 0 || (queue[0] == k && !has_marker)) -> is_won = 1
#ifndef BREAK_NO_RECOVERY
  :: holder == NOBODY && in_queue && length > 0 &&
     (has_marker || (queue[0] != k && IS_QUEUED(k) && grace_is_over)) ->
    is_won = 1;
    do
    :: length > 0 -> first = queue[0]; leave_queue(first)
    :: else -> break
    od
#endif
  :: else
  fi;
  if
  :: is_won ->
    holder = k;
    ttl = LEASE;
    if
    :: in_queue -> leave_queue(k); has_marker = 1
    :: else
    fi
  :: !is_won && in_queue ->
    if
    :: !IS_QUEUED(k) -> queue[length] = k; length++
    :: else
    fi;
#ifdef BREAK_WHOLE_TO_ANY
    client[k].entry_is_whole = 1;
#else
    client[k].entry_is_whole = queue[0] == k;
#endif
    client[k].entry_is_current = is_current;
    client[k].entry_is_prompt = is_current && client[k].promised == LEASE
  :: else
  fi
}

inline send_offer(k) {
  client[k].has_offer = IS_WAITING(k);
  client[k].offer_is_whole = IS_WAITING(k) && client[k].entry_is_whole;
  client[k].offer_is_current = IS_WAITING(k) && client[k].entry_is_current;
  client[k].offer_is_fresh = IS_WAITING(k) && client[k].entry_is_prompt
}

/* It skips the first `deaf` waiters, for whom nobody listens. With N, the release is a real one. */
inline run_release(k, in_queue, deaf) {
  if
  :: in_queue -> leave_queue(k)
  :: else
  fi;
  if
#ifdef BREAK_ANY_FIELD
  :: holder != NOBODY ->
#else
  :: holder == k ->
#endif
    holder = NOBODY;
    ttl = 0;
    has_marker = has_marker && !in_queue;
    if
    :: in_queue && deaf == 1 && length > 0 ->
      first = queue[0];
#ifdef BREAK_OFFER_TAKEN_BACK
      send_offer(first); /* It arrives by way of another node, which counted no listener. */
#endif
      leave_queue(first)
    :: else
    fi;
    if
    :: in_queue && deaf < N && length > 0 ->
      holder = queue[0];
      ttl = (client[holder].entry_is_whole -> LEASE : RESERVATION);
      has_marker = 1;
      send_offer(holder);
      leave_queue(holder)
    :: else
    fi
  :: else
  fi
}

inline forget_offer(k) {
  client[k].has_offer = 0;
  client[k].offer_is_whole = 0;
  client[k].offer_is_current = 0;
  client[k].offer_is_fresh = 0
}

inline become(k, next) {
  client[k].state = next;
  client[k].promised = (next == Asking || next == Renewing -> LEASE : 0);
  client[k].trusted = (next == Holding || next == Renewing -> client[k].trusted : 0);
  client[k].entry_is_current = client[k].entry_is_current && next == Asleep;
  client[k].entry_is_prompt = client[k].entry_is_prompt && next == Asleep;
  if
  :: next == Asking -> client[k].offer_is_current = 0; client[k].offer_is_fresh = 0
  :: next == Asleep
  :: else -> forget_offer(k)
  fi
}

inline serve_attempt(k, in_queue, grace_is_over) {
  run_acquire(k, in_queue, 1, grace_is_over);
  client[k].state = (is_won -> Won : Refused);
  client[k].promised = (is_won -> client[k].promised : 0)
}

inline receive_win(k) {
  client[k].trusted = client[k].promised;
  if
  :: TRUSTS(k) -> become(k, Holding)
  :: else -> become(k, Asking)
  fi
}

inline receive_offer(k) {
#ifdef BREAK_FROM_ARRIVAL
  client[k].offer_is_fresh = 1;
#endif
  if
  :: client[k].offer_is_current && client[k].offer_is_fresh && client[k].offer_is_whole ->
    client[k].trusted = LEASE;
    become(k, Holding);
    assert(holder == k);
    assert(ttl == LEASE)
#ifdef BREAK_ENTER_ON_RESERVATION
  :: client[k].offer_is_current && client[k].offer_is_fresh && !client[k].offer_is_whole ->
    client[k].trusted = RESERVATION;
    become(k, Holding);
    assert(ttl == LEASE)
#endif
  :: else -> become(k, Asking) /* The message is kept, as if it came twice. */
  fi
}

inline tick() {
  ttl = (ttl > 0 -> ttl - 1 : 0);
  holder = (ttl > 0 -> holder : NOBODY);
  for (i : 0 .. N - 1) {
    client[i].promised = (client[i].promised > 0 -> client[i].promised - 1 : 0);
    client[i].offer_is_fresh = 0;
    if
    :: client[i].trusted == 1 -> become(i, Releasing) /* Lost, and told. */
    :: client[i].trusted > 1 -> client[i].trusted--
    :: else
    fi
  }
}

inline run_late_request(in_queue) {
  if
  :: late_request == Asking -> run_acquire(late_client, in_queue, 0, 1)
  :: late_request == Releasing -> run_release(late_client, in_queue, 0)
  :: late_request == Renewing && holder == late_client -> ttl = LEASE
  :: else
  fi;
  late_request = 0;
  late_client = 0
}

/* No more faults: messages take no time, holders release, and sleepers ask again at each tick. */
inline run_calmly() {
  ticks = 0;
  do
  :: IS_OVER(0) && IS_OVER(1) && IS_OVER(2) -> break
  :: else ->
    busy = 0;
    for (c : 0 .. N - 1) {
      busy++;
      if
      :: client[c].state == Asking -> serve_attempt(c, 1, 1)
      :: client[c].state == Refused -> become(c, Asleep)
      :: client[c].state == Won -> receive_win(c)
      :: client[c].state == Asleep && client[c].has_offer -> receive_offer(c); forget_offer(c)
      :: TRUSTS(c) -> become(c, Releasing)
      :: client[c].state == Releasing -> run_release(c, 1, 0); become(c, Done)
      :: else -> busy--
      fi
    };
    if
    :: busy == 0 ->
      ticks++;
      if
      :: ticks > CALM_TICKS -> break
      :: else
      fi;
      tick();
      for (c : 0 .. N - 1) {
        if
        :: client[c].state == Asleep -> become(c, Asking)
        :: else
        fi
      }
    :: else
    fi
  od;
  assert(ticks <= CALM_TICKS);
  for (c : 0 .. N - 1) {
    become(c, Idle);
    leave_queue(c)
  };
  holder = NOBODY; ttl = 0; has_marker = 0; late_request = 0; late_client = 0
}

#define IS_UNDER_WAY(k) \
  (client[k].state == Asking || client[k].state == Renewing || client[k].state == Releasing)

#define STEPS_OF(k) \
  :: d_step { client[k].state == Idle || client[k].state == Asleep -> become(k, Asking) } \
  :: d_step { client[k].state == Asking -> serve_attempt(k, 0, 0) } \
  :: d_step { client[k].state == Asking -> serve_attempt(k, 1, 0) } \
  :: d_step { client[k].state == Asking -> serve_attempt(k, 1, 1) } \
  :: d_step { client[k].state == Refused -> become(k, Asleep) } \
  :: d_step { client[k].state == Won -> receive_win(k) } \
  :: d_step { client[k].state == Asleep && client[k].has_offer -> receive_offer(k) } \
  :: d_step { client[k].has_offer -> forget_offer(k) } \
  /* Its entry grows too old for a whole offer, or it never wanted one. */ \
  :: d_step { client[k].entry_is_whole -> client[k].entry_is_whole = 0 } \
  /* A request or its reply is lost, and it is sent again. */ \
  :: d_step { client[k].state == Asking || client[k].state == Refused || client[k].state == Won -> \
              become(k, Asking) } \
  :: d_step { IS_UNDER_WAY(k) && late_request == 0 -> \
              late_request = client[k].state; late_client = k } \
  /* A renewal is sent, at any time, and again if it or its reply is lost. */ \
  :: d_step { TRUSTS(k) -> become(k, Renewing) } \
  :: d_step { client[k].state == Renewing && holder == k -> ttl = LEASE; client[k].state = Renewed } \
  :: d_step { client[k].state == Renewed -> \
              client[k].trusted = (client[k].promised > client[k].trusted -> \
                                   client[k].promised : client[k].trusted); \
              become(k, Holding) } \
  /* It releases, cancels or times out. The release is sent until it has run. */ \
  :: d_step { !IS_OVER(k) -> become(k, Releasing) } \
  :: d_step { client[k].state == Releasing -> run_release(k, 0, 0); become(k, Done) } \
  :: d_step { client[k].state == Releasing -> run_release(k, 1, 0); become(k, Done) } \
  :: d_step { client[k].state == Releasing -> run_release(k, 1, 1); become(k, Done) } \
  :: d_step { client[k].state == Releasing -> run_release(k, 1, N); become(k, Done) } \
  /* It is killed, or frozen for good. Nothing then tells it from one that has finished. */ \
  :: d_step { !IS_OVER(k) -> become(k, Done) }

active proctype world() {
  do
  STEPS_OF(0)
  STEPS_OF(1)
  STEPS_OF(2)
  :: d_step { tick(); skip }
  :: d_step { late_request != 0 -> run_late_request(0) }
  :: d_step { late_request != 0 -> run_late_request(1) }
  :: d_step { run_calmly() }
  :: d_step { assert((!TRUSTS(0) || holder == 0) && (!TRUSTS(1) || holder == 1)
                     && (!TRUSTS(2) || holder == 2)) }
  :: d_step { assert(IS_SHORT_OR_FIRST(0) && IS_SHORT_OR_FIRST(1) && IS_SHORT_OR_FIRST(2)) }
  od
}
