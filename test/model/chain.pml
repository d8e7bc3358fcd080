/* Completion, resending, leases and deaths along readout -> stage -> sink.
 * Each d_step is one step of a device. Any enabled step may come next, and so may any device's death.
 * README.md names the code behind each step. */

#ifndef FRAMES
#define FRAMES 2
#endif
#ifndef SLOTS
#define SLOTS 1
#endif
#ifndef DEATHS
#define DEATHS 2
#endif

/* A death makes at most one new pool, and one new connection from the readout. Each such connection has a
 * lease of its own, and is an origin for the stage. A job is a frame of an origin. */
#define LIVES (DEATHS + 1)
#define JOBS (LIVES * FRAMES)
#define JOB(origin, frame) ((origin) * FRAMES + (frame))
#define SLOT(frame) pools[pool_of[frame] * SLOTS + (frame) % SLOTS]
#define each(count) for (i : 0 .. (count) - 1)
/* Spin lets no d_step end with a loop, hence the skip. */
#define clear(array, count) each(count) { array[i] = 0 }; skip
#define check(property, condition) property = (condition); assert(property)

#define DELIVERED 1
#define DEAD_LETTERED 2
#define VOIDED 3

hidden byte i;
hidden byte slot_is_intact, stored_once, counted_once, outcome_is_true, all_delivered;
byte deaths;

/* Each end learns by itself, at any later time, that the other has gone. */
typedef Link {
    bool has_sender = true;
    bool has_receiver = true;
    bool open[JOBS];      /* the sender's tickets */
    bool submitted[JOBS]; /* in the ring, and not yet taken */
    byte published[JOBS]  /* outcomes that the sender has not read */
};
Link upper, lower;

/* These outlive every process: the pools, the journal, the recording and the dead letters. */
byte pools[LIVES * SLOTS], pool_of[FRAMES], generation;
byte oldest, newest, counted[FRAMES];
byte stored[FRAMES];
bool dead_letter[FRAMES];

/* The readout. */
byte origin, sent, freed, holds[FRAMES], outcome[FRAMES];
bool filled, readout_backlog[FRAMES], pinned[JOBS];

/* The stage. */
bool stage_has_died, stage_backlog[FRAMES], attached[LIVES];

/* The sink. A lease in its socket is as open as one that it has read. */
bool sink_lease[LIVES], retire_unread[LIVES], in_parcel[JOBS], fresh[FRAMES];

#define STAGE_HAS(o) (upper.has_receiver && origin == (o))
#ifdef NO_LEASE
#define LEASE_CLOSED(o) true
#else
#define LEASE_CLOSED(o) (!STAGE_HAS(o) && !sink_lease[o])
#endif

inline read_slot(frame) { check(slot_is_intact, SLOT(frame) == frame + 1) }

inline close_sender(link) {
    link.has_sender = false; clear(link.open, JOBS); clear(link.published, JOBS)
}

inline close_receiver(link) {
    link.has_receiver = false; clear(link.submitted, JOBS)
}

inline submit(link, job) { link.open[job] = true; link.submitted[job] = link.has_receiver }

/* A completion that dies unpublished is one that was never made, so the two are one step. */
inline complete(link, job, fate) { link.published[job] = (link.has_sender -> fate : 0) }

inline readout_reaps(frame) {
    check(counted_once, upper.open[JOB(origin, frame)] && outcome[frame] == 0);
    outcome[frame] = upper.published[JOB(origin, frame)];
    holds[frame]--;
    upper.open[JOB(origin, frame)] = false;
    upper.published[JOB(origin, frame)] = 0
}

/* The outcome of a job whose sender has gone is thrown away. */
inline stage_reaps(job) {
    if
    :: STAGE_HAS((job) / FRAMES) -> complete(upper, job, lower.published[job])
    :: else
    fi;
    lower.open[job] = false;
    lower.published[job] = 0
}

inline sink_drops_input() {
    close_receiver(lower); clear(sink_lease, LIVES); clear(retire_unread, LIVES); clear(in_parcel, JOBS)
}

active proctype readout() {
    do
    :: d_step { !filled && newest < FRAMES && newest - freed < SLOTS ->
           pool_of[newest] = generation; SLOT(newest) = newest + 1; filled = true }
    :: d_step { filled -> filled = false; newest++ }
    :: d_step { sent < newest -> holds[sent] = 1; readout_backlog[sent] = true; sent++ }
    /* The outcome is committed, and only then is the slot free. */
    :: d_step { oldest < sent && holds[oldest] == 0 ->
           counted[oldest]++;
           check(counted_once, counted[oldest] == 1);
           check(outcome_is_true, outcome[oldest] == DELIVERED && stored[oldest] > 0 ||
                                  outcome[oldest] == DEAD_LETTERED && dead_letter[oldest]);
           outcome[oldest] = 0; oldest++ }
    :: d_step { freed < oldest -> freed = oldest }
#ifdef FREE_BEFORE_COMMIT
    :: d_step { freed == oldest && oldest < sent && holds[oldest] == 0 -> freed++ }
#endif
    /* The stage has gone: what it published stands, and the rest is pinned and sent again. */
    :: d_step { upper.has_sender && !upper.has_receiver ->
           each(FRAMES) {
               if
               :: upper.published[JOB(origin, i)] -> readout_reaps(i)
               :: !upper.published[JOB(origin, i)] && upper.open[JOB(origin, i)] ->
                  pinned[JOB(origin, i)] = true; holds[i]++;
#ifndef NO_RESEND
                  readout_backlog[i] = true
#endif
               :: else
               fi
           }
           close_sender(upper) }
    od
}

active proctype stage() {
    do
    /* The readout has gone: its origin is retired, here and below. */
    :: d_step { upper.has_receiver && !upper.has_sender ->
           retire_unread[origin] = attached[origin] && lower.has_receiver; attached[origin] = false;
           close_receiver(upper); clear(stage_backlog, FRAMES) }
    /* The sink has gone. Nothing is below it, so its lease closed with it. */
    :: d_step { lower.has_sender && !lower.has_receiver ->
           each(JOBS) {
               if
               :: lower.published[i] -> stage_reaps(i)
               :: !lower.published[i] && lower.open[i] && STAGE_HAS(i / FRAMES) ->
                  stage_backlog[i % FRAMES] = true
               :: else
               fi
           }
           close_sender(lower); clear(attached, LIVES) }
    od
}

active proctype sink() {
    do
    :: d_step { lower.has_receiver && !lower.has_sender -> sink_drops_input() }
    od
}

/* The steps that concern one job, in all three devices. */
active [JOBS] proctype job() {
    /* Process numbers are consecutive, so each job gets one process. */
    byte j = _pid % JOBS;
    byte o = _pid % JOBS / FRAMES;
    byte f = _pid % FRAMES;
    do
    /* The readout. */
    :: d_step { origin == o && readout_backlog[f] && upper.has_sender ->
           readout_backlog[f] = false; submit(upper, j) }
    :: d_step { upper.published[j] -> readout_reaps(f) }
    :: d_step { pinned[j] && LEASE_CLOSED(o) -> pinned[j] = false; holds[f]-- }

    /* The stage. A successor may end a frame that its predecessor had already passed on. */
    :: d_step { upper.submitted[j] -> upper.submitted[j] = false; read_slot(f); stage_backlog[f] = true }
    :: d_step { upper.submitted[j] && stage_has_died ->
           upper.submitted[j] = false; read_slot(f); dead_letter[f] = true; complete(upper, j, DEAD_LETTERED) }
    :: d_step { STAGE_HAS(o) && stage_backlog[f] && lower.has_sender ->
           stage_backlog[f] = false;
           sink_lease[o] = sink_lease[o] || !attached[o] && lower.has_receiver; attached[o] = true;
           submit(lower, j) }
    :: d_step { lower.published[j] -> stage_reaps(j) }

    /* The sink copies a frame unless it knows its key, stores the copy, and then completes. */
    :: d_step { f == 0 && retire_unread[o] -> retire_unread[o] = false; sink_lease[o] = false }
    :: d_step { lower.submitted[j] && !sink_lease[o] -> lower.submitted[j] = false; complete(lower, j, VOIDED) }
    :: d_step { lower.submitted[j] && sink_lease[o] ->
           lower.submitted[j] = false; read_slot(f); in_parcel[j] = true;
#ifdef NO_KEYS
           fresh[f] = true
#else
           fresh[f] = stored[f] == 0
#endif
       }
    :: d_step { o == 0 && fresh[f] -> fresh[f] = false; stored[f]++; check(stored_once, stored[f] == 1) }
    :: d_step { in_parcel[j] && !fresh[f] -> in_parcel[j] = false; complete(lower, j, DELIVERED) }
    od
}

/* A successor starts with no connection. The supervisor makes one when both ends have let the old one go. */
active proctype supervisor() {
    do
    :: d_step { !upper.has_sender && !upper.has_receiver ->
           origin++; upper.has_sender = true; upper.has_receiver = true }
    :: d_step { !lower.has_sender && !lower.has_receiver -> lower.has_sender = true; lower.has_receiver = true }
    od
}

active proctype killer() {
    do
    :: d_step { deaths < DEATHS -> deaths++;
           close_sender(upper);
           clear(holds, FRAMES); clear(outcome, FRAMES); clear(readout_backlog, FRAMES); clear(pinned, JOBS);
           generation++; filled = false; sent = oldest;
           /* Every slot of the new pool is free, and the old pools are never written again. */
           freed = newest }
    :: d_step { deaths < DEATHS -> deaths++;
           close_receiver(upper); close_sender(lower);
           clear(stage_backlog, FRAMES); clear(attached, LIVES); stage_has_died = true }
    :: d_step { deaths < DEATHS -> deaths++; sink_drops_input(); clear(fresh, FRAMES) }
    /* The deaths may stop early, so that a later one cannot hide a stall. */
    :: d_step { deaths < DEATHS -> deaths = DEATHS }
    :: atomic { timeout -> check(all_delivered, oldest == FRAMES && freed == FRAMES); break }
    od
}
