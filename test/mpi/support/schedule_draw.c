// Draws schedules and changes to them. Nothing here has to be sure to finish: schedule.c sees to that.
#include "schedule.h"

#define PICK(low, high) random_between(random, low, high)
#define ONE_IN(chances) (PICK(1, chances) == 1)

// Room for what deviations and settling add.
enum { MOST_PHASES = 3, MOST_IN_A_PHASE = 12, SPARE_CALLS = 16 };

// The larger `rarity` is, the more the traffic is like a plain halo, and the longer its runs.
static Half draw_half(uint64_t *random, int rarity, int owner, Role role, int ints) {
    Half half = {.rank = owner, .timing = NONBLOCKING, .kind = DEVICE};
    if (ONE_IN(rarity)) {
        half.timing = PICK(BLOCKING, role == SENDER ? PERSISTENT : MATCHED_NONBLOCKING);
    }
    if (ONE_IN(rarity)) {
        half.kind = ONE_IN(2) ? HOST : PICK(0, KIND_COUNT - 1);
    }
    half.layout = half.kind == HOST && ONE_IN(2) ? PREDEFINED : PICK(0, LAYOUTS - 1);
    half.blocks = PICK(2, 7);
    half.length = PICK(1, 3) + ints / 200;
    half.count = (ints + half.blocks * half.length - 1) / (half.blocks * half.length);
    half.large = ONE_IN(4);
    half.filled_late = ONE_IN(2);
    half.remakes_type = ONE_IN(4);
    half.freed = ONE_IN(3 * rarity);
    half.probes = ONE_IN(2 * rarity) ? PICK(1, 2) : 0;
    return half;
}

static Message draw_message(uint64_t *random, int rarity) {
    Message message = {.channel = ONE_IN(rarity) ? PICK(RING, RACING) : OPEN};
    int from = PICK(0, ranks - 1), to = (from + PICK(1, ranks - 1)) % ranks;
    to = message.channel == RING ? (from + 1) % ranks : ONE_IN(12) ? from : to;
    const int sizes[] = {0, 3, 20, 20, 50, 50, 50, 900};
    int ints = ONE_IN(40) ? 20000 : sizes[PICK(0, LENGTH(sizes) - 1)];
    message.halves[SENDER] = draw_half(random, rarity, from, SENDER, ints);
    message.halves[RECEIVER] = draw_half(random, rarity, to, RECEIVER, ints + PICK(0, 1) * 20);
    message.mode = ONE_IN(rarity) ? PICK(STANDARD, READY) : STANDARD;
    message.tag = PICK(0, 2);
    message.any_source = ONE_IN(4);
    message.any_tag = ONE_IN(4);
    message.cancelled = ONE_IN(4 * rarity);
    return message;
}

static Call draw_call(uint64_t *random, Verb verb, int owner) {
    Call call = {.verb = verb, .rank = owner};
    do {
        call.completion = PICK(0, LENGTH(COMPLETIONS) - 1);
    } while (verb == TEST_ONCE && COMPLETIONS[call.completion].blocks);
    call.handed_over = ONE_IN(6);
    bool leaves_some = ONE_IN(5);
    for (Role role = SENDER; role <= RECEIVER; role++) {
        call.due[role] = leaves_some ? random_next(random) : UINT64_MAX;
    }
    return call;
}

static void insert(Schedule *schedule, int place, Call call) {
    Call *at = &schedule->calls[place];
    CHECK(schedule->call_count < MOST_CALLS);
    memmove(at + 1, at, (schedule->call_count++ - place) * sizeof call);
    *at = call;
}

static Call take(Schedule *schedule, int place) {
    Call *at = &schedule->calls[place], call = *at;
    memmove(at, at + 1, (--schedule->call_count - place) * sizeof call);
    return call;
}

static Call post_of(const Schedule *schedule, int message, Role role) {
    return (Call){
        .verb = (Verb)role, .rank = schedule->messages[message].halves[role].rank, .message = message};
}

static void draw_phase(Schedule *schedule, uint64_t *random, int rarity) {
    enum { RECEIVES_FIRST, SENDS_FIRST, IN_PAIRS, SHUFFLED } order = PICK(RECEIVES_FIRST, SHUFFLED);
    int start = schedule->call_count, count = PICK(3, MOST_IN_A_PHASE);
    bool persistent = ONE_IN(6), alternates = ONE_IN(5);
    for (int i = 0; i < count; i++) {
        int number = schedule->message_count++;
        Message *message = &schedule->messages[number];
        *message = draw_message(random, rarity);
        Role first = order == RECEIVES_FIRST ? RECEIVER : order == SENDS_FIRST ? SENDER : PICK(0, 1);
        for (int second = 0; second < 2; second++) {
            Role role = first ^ second;
            message->halves[role].alternates = alternates;
            message->halves[role].timing = persistent ? PERSISTENT : message->halves[role].timing;
            int end = schedule->call_count;
            int place = order == SHUFFLED ? PICK(start, end) : order == IN_PAIRS || second ? end : start + i;
            insert(schedule, place, post_of(schedule, number, role));
        }
    }
    // Ready sends need it.
    if (order == RECEIVES_FIRST && ONE_IN(3)) {
        insert(schedule, start + count, (Call){.verb = BARRIER});
    }
    for (int i = 0; i < 3 && ONE_IN(rarity); i++) {
        Verb verb = PICK(COMPLETE, SENDRECV);
        Call call = draw_call(random, verb, PICK(0, ranks - 1));
        insert(schedule, PICK(start, schedule->call_count), call);
    }
    for (int owner = 0; owner < ranks; owner++) {
        insert(schedule, schedule->call_count, draw_call(random, COMPLETE, owner));
    }
}

Schedule schedule_draw(uint64_t *random) {
    Schedule schedule = {.changes_tags = ONE_IN(3), .frees_receives = true};
    schedule.uses_startall = ONE_IN(2);
    int rarity = ONE_IN(2) ? 2 : 8;
    for (int phases = PICK(1, MOST_PHASES); phases > 0; phases--) {
        draw_phase(&schedule, random, rarity);
    }
    return schedule;
}

static void drop_message(Schedule *schedule, int message) {
    for (int i = schedule->call_count - 1; i >= 0; i--) {
        if (schedule->calls[i].verb <= RECEIVE && schedule->calls[i].message == message) {
            take(schedule, i);
        }
    }
}

// Its rank leaves out the call at `place`, and those that follow up to its next completion.
static void stop_short(Schedule *schedule, int place) {
    Schedule before = *schedule;
    for (const Call *call = &before.calls[place]; call < before.calls + before.call_count; call++) {
        if (call->rank == before.calls[place].rank && call->verb == COMPLETE) {
            return;
        }
        if (call->rank == before.calls[place].rank && call->verb <= RECEIVE) {
            drop_message(schedule, call->message);
        }
    }
}

// A message like that of the call at `place`, straight after it, or a quite different one.
static void add_message(Schedule *schedule, uint64_t *random, int place) {
    Call call = schedule->calls[place];
    int number = schedule->message_count++;
    schedule->messages[number] = ONE_IN(2) ? schedule->messages[call.message] : draw_message(random, 2);
    insert(schedule, place + 1, post_of(schedule, number, (Role)call.verb));
    insert(schedule, PICK(0, schedule->call_count), post_of(schedule, number, !call.verb));
}

// The place of a random send or receive, or -1.
static int pick_post(const Schedule *schedule, uint64_t *random) {
    int chosen = -1, seen = 0;
    for (int i = 0; i < schedule->call_count; i++) {
        if (schedule->calls[i].verb <= RECEIVE && ONE_IN(++seen)) {
            chosen = i;
        }
    }
    return chosen;
}

const char *schedule_deviate(Schedule *schedule, uint64_t *random) {
    int place = pick_post(schedule, random);
    if (place < 0 || schedule->message_count == MOST_MESSAGES ||
        schedule->call_count > MOST_CALLS - SPARE_CALLS) {
        return "none";
    }
    Call call = schedule->calls[place];
    Message *message = &schedule->messages[call.message];
    Half *half = &message->halves[call.verb];
    switch (PICK(0, 15)) {
    case 0:
    case 1:
        return stop_short(schedule, place), "stopping short";
    case 2:
        return drop_message(schedule, call.message), "one message less";
    case 3:
        return add_message(schedule, random, place), "one message more";
    case 4:
    case 5:
        return insert(schedule, place, draw_call(random, PICK(COMPLETE, SENDRECV), call.rank)),
               "one call more";
    case 6:
        take(schedule, place);
        return insert(schedule, PICK(0, schedule->call_count), call), "another order";
    case 7:
        *half = draw_half(random, 1, half->rank, (Role)call.verb, ints_in(half));
        return "another call";
    case 8:
        return message->mode = (message->mode + PICK(1, READY)) % (READY + 1), "another mode";
    case 9:
        return half->count = half->count > 0 ? PICK(0, half->count - 1) : 1, "another count";
    case 10:
        return half->buffer_version++, "a buffer at another address";
    case 11:
        return half->allocation_version++, "another buffer at the same address";
    case 12:
        return half->type_version++, "a type remade with the same layout";
    case 13:
        half->layout = CONTIGUOUS + (half->layout + PICK(0, LAYOUTS - 3)) % (LAYOUTS - 1);
        return "a type remade with another layout";
    case 14:
        return half->freed = true, "a freed request";
    default:
        return message->cancelled = !message->cancelled, "a cancelled receive";
    }
}
