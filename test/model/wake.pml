/* Sleep and wake-up along a chain of devices, on processors that buffer their stores.
 * Link n runs from device n to device n + 1. README.md names the code behind each step. */

#ifndef FRAMES
#define FRAMES 3
#endif
#ifndef CREDIT
#define CREDIT 2
#endif
#ifndef DEVICES
#define DEVICES 2
#endif

#define HAS_INPUT (me > 0)
#define HAS_OUTPUT (me < DEVICES - 1)
#define INPUT (me - 1)
#define OUTPUT me

/* The shared words. None is read by its writer, so a load never has to look into a store buffer. */
#define STAMP(link) (4 * (link))
#define WRITTEN(link) (4 * (link) + 1)
#define SENDER_ASLEEP(link) (4 * (link) + 2)
#define RECEIVER_ASLEEP(link) (4 * (link) + 3)
byte memory[4 * (DEVICES - 1)];
chan buffer[DEVICES] = [4] of { byte, byte };

/* A device waits on all its bells at once and clears those that rang, so one flag stands for them. */
bool bell[DEVICES];
byte finished[DEVICES];

#define store(word, value) buffer[me]!word, value
#define fence() empty(buffer[me])

#ifdef NO_SLEEPER_FENCE
#define sleeper_fence() skip
#else
#define sleeper_fence() fence()
#endif
#ifdef NO_WAKER_FENCE
#define waker_fence() skip
#else
#define waker_fence() fence()
#endif
#ifdef NO_SECOND_LOOK
#define second_look(work) false
#else
#define second_look(work) (work)
#endif

#define READY (!HAS_OUTPUT || taken - finished[me] < CREDIT)
#define HAS_HANDLE ((HAS_INPUT -> memory[STAMP(INPUT)] : FRAMES) > taken)
#define HAS_COMPLETION (HAS_OUTPUT && memory[WRITTEN(OUTPUT)] != finished[me])

inline ring_if_asleep(mark, rung, peer) {
    if
    :: memory[mark] != 0 && memory[mark] != rung -> rung = memory[mark]; bell[peer] = true
    :: else
    fi
}

inline take_burst() {
    do
    :: atomic {
           READY && HAS_HANDLE -> taken++; worked = true;
           if
           :: HAS_OUTPUT -> store(STAMP(OUTPUT), taken); unflushed = true
           :: else -> finished[me]++
           fi
       }
       if
       :: HAS_OUTPUT -> d_step { ring_if_asleep(RECEIVER_ASLEEP(OUTPUT), rung_below, me + 1) }
       :: else
       fi
    :: !(READY && HAS_HANDLE) || worked -> break
    od
}

inline poll_output() {
    if
    :: d_step { HAS_COMPLETION -> finished[me] = memory[WRITTEN(OUTPUT)]; worked = true }
    :: else
    fi;
    if
    :: unflushed ->
       atomic {
           waker_fence(); unflushed = false;
           ring_if_asleep(RECEIVER_ASLEEP(OUTPUT), rung_below, me + 1)
       }
    :: else
    fi
}

inline flush_input() {
    if
    :: atomic { HAS_INPUT && published != finished[me] -> published = finished[me]; store(WRITTEN(INPUT), published) }
       atomic { waker_fence(); ring_if_asleep(SENDER_ASLEEP(INPUT), rung_above, me - 1) }
    :: else
    fi
}

inline sleep() {
    if
    :: atomic { HAS_INPUT -> store(RECEIVER_ASLEEP(INPUT), sleeps) }
       atomic { sleeper_fence(); worked = second_look(READY && HAS_HANDLE) }
    :: else
    fi;
    if
    :: atomic { HAS_OUTPUT -> store(SENDER_ASLEEP(OUTPUT), sleeps) }
       atomic { sleeper_fence(); worked = worked || second_look(HAS_COMPLETION) }
    :: else
    fi;
    /* The real wait also ends at the next heartbeat, which would hide a lost wake-up. */
    atomic {
        worked || bell[me] -> bell[me] = false; sleeps++;
        if
        :: HAS_INPUT -> store(RECEIVER_ASLEEP(INPUT), 0)
        :: else
        fi;
        if
        :: HAS_OUTPUT -> store(SENDER_ASLEEP(OUTPUT), 0)
        :: else
        fi
    }
}

active [DEVICES] proctype device() {
    byte me = _pid;
    byte taken, published, rung_above, rung_below;
    byte sleeps = 1;
    bool worked, unflushed;
    do
    :: take_burst();
       poll_output();
       flush_input();
       if
       :: worked
       /* A busy device looks at its descriptors now and then, and so clears its bells. */
       :: d_step { bell[me] -> bell[me] = false }
       :: !worked -> sleep()
       fi;
       worked = false
    od
}

/* Each store reaches memory in order, at any later time. */
active [DEVICES] proctype processor() {
    byte word, value;
    do
    :: d_step { buffer[_pid - DEVICES]?word, value; memory[word] = value; word = 0; value = 0 }
    od
}

active proctype judge() {
    bool no_lost_wake_up;
    atomic { timeout -> no_lost_wake_up = finished[0] == FRAMES; assert(no_lost_wake_up) }
}
