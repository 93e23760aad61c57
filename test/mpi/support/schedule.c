// Makes a schedule sure to finish, and prints one.
#include "schedule.h"

// Buffered sends must fit in the attached buffer however far their rank runs ahead.
enum { LONGEST_BUFFERED = 2000 };
// Every MPI has delivered a message this short by the time that it acknowledges the match.
enum { LONGEST_FREED_RECEIVE = 64 };

// Where each half of each message is posted, or NEVER_POSTED.
typedef struct {
    int of[MOST_MESSAGES][2];
} Places;
enum { NEVER_POSTED = MOST_CALLS };

bool is_mine(const Call *call) { return call->verb >= BARRIER || call->rank == rank; }

int ints_in(const Half *half) { return half->count * half->blocks * half->length; }

static Places find_places(const Schedule *schedule) {
    Places places;
    for (int m = 0; m < MOST_MESSAGES; m++) {
        places.of[m][SENDER] = places.of[m][RECEIVER] = NEVER_POSTED;
    }
    for (int i = 0; i < schedule->call_count; i++) {
        if (schedule->calls[i].verb <= RECEIVE) {
            places.of[schedule->calls[i].message][schedule->calls[i].verb] = i;
        }
    }
    return places;
}

static bool has_same_end(const Message *one, const Message *other, Role role) {
    return one->channel == other->channel && one->halves[role].rank == other->halves[role].rank;
}

static bool is_sent(const Places *places, int m) { return places->of[m][SENDER] != NEVER_POSTED; }

// Whether the receive of message `m` would take one that is sent before it.
static bool takes_another(const Schedule *schedule, const Places *places, int m) {
    const Message *own = &schedule->messages[m];
    for (int o = 0; o < schedule->message_count; o++) {
        const Message *other = &schedule->messages[o];
        bool matches = has_same_end(own, other, SENDER) && has_same_end(own, other, RECEIVER) &&
                       (own->any_tag || own->tag == other->tag);
        if (matches && places->of[o][SENDER] < places->of[m][SENDER] &&
            places->of[o][RECEIVER] > places->of[m][RECEIVER]) {
            return true;
        }
    }
    return false;
}

// A tag also tells the sender, so that MPI_ANY_SOURCE can match no other's message.
static void settle_matching(Schedule *schedule, const Places *places) {
    for (int m = 0; m < schedule->message_count; m++) {
        Message *message = &schedule->messages[m];
        message->tag = message->tag * ranks + message->halves[SENDER].rank;
    }
    for (int m = 0; m < schedule->message_count; m++) {
        Message *message = &schedule->messages[m];
        if (message->cancelled) {
            message->any_tag = false, message->tag = UNSENT_TAG;
        } else if (message->channel == RACING) {
            message->any_source = true, message->any_tag = false, message->tag = 0;
        } else {
            message->any_tag &= !takes_another(schedule, places, m);
            message->any_source &= !message->any_tag || message->channel == RING;
            if (takes_another(schedule, places, m)) {
                message->tag = (3 + m) * ranks + message->halves[SENDER].rank;
            }
        }
    }
}

// Loops over each message `o` that a half of message `m` may be matched with.
#define FOR_EACH_MATCH(o, m)                                                                                 \
    for (int o = 0; o < schedule->message_count; o++)                                                        \
        if (is_sent(places, o) && is_sent(places, m) &&                                                      \
            (o == m || (schedule->messages[m].channel == RACING &&                                           \
                        has_same_end(&schedule->messages[m], &schedule->messages[o], RECEIVER))))

// The place from which message `m` can be completed.
static int matched_at(const Schedule *schedule, const Places *places, int m) {
    int last = places->of[m][RECEIVER];
    FOR_EACH_MATCH(o, m) {
        for (Role role = SENDER; role <= RECEIVER; role++) {
            last = places->of[o][role] > last ? places->of[o][role] : last;
        }
    }
    return last;
}

static void make_room(Schedule *schedule, const Places *places, int m) {
    Half *receive = &schedule->messages[m].halves[RECEIVER];
    FOR_EACH_MATCH(o, m) {
        while (ints_in(receive) < ints_in(&schedule->messages[o].halves[SENDER])) {
            receive->count++;
        }
    }
}

static bool has_barrier_between(const Schedule *schedule, int first, int last) {
    while (first < last && schedule->calls[first].verb != BARRIER) {
        first++;
    }
    return first < last;
}

static void settle_forms(Schedule *schedule, const Places *places, int m) {
    Message *message = &schedule->messages[m];
    Half *send = &message->halves[SENDER], *receive = &message->halves[RECEIVER];
    const int *place = places->of[m];
    bool paired = !message->cancelled && message->channel != RACING;
    bool expected = paired && has_barrier_between(schedule, place[RECEIVER], place[SENDER]);
    if ((message->mode == READY && !expected) ||
        (message->mode == BUFFERED && ints_in(send) > LONGEST_BUFFERED)) {
        message->mode = STANDARD;
    }
    for (Role role = SENDER; role <= RECEIVER; role++) {
        Half *half = &message->halves[role];
        // Its other half is there, or is another rank's and comes next.
        bool may_block = paired && place[!role] <= place[role] + (send->rank != receive->rank);
        if (!may_block && (half->timing != PERSISTENT || message->cancelled)) {
            half->timing = NONBLOCKING;
        }
        half->probes *= may_block && role == RECEIVER;
        half->freed &= paired && (half->timing == NONBLOCKING || half->timing == PERSISTENT);
        // A call that moves nothing need not wait for the default stream.
        half->filled_late &= paired && ints_in(send) > 0 && half->kind >= DEVICE && !control_run();
    }
    // Only a synchronous send and a barrier tell that a freed receive has its message.
    receive->freed &= schedule->frees_receives && ints_in(send) <= LONGEST_FREED_RECEIVE;
    if (receive->freed) {
        message->mode = SYNCHRONOUS, send->freed = false;
    }
}

Schedule schedule_settle(const Schedule *wanted) {
    Schedule schedule = *wanted;
    schedule.call_count = 0;
    for (const Call *call = wanted->calls; call < wanted->calls + wanted->call_count; call++) {
        if (call->verb != SEND || !wanted->messages[call->message].cancelled) {
            schedule.calls[schedule.call_count++] = *call;
        }
    }
    for (int owner = 0; owner < ranks; owner++) {
        schedule.calls[schedule.call_count++] = (Call){COMPLETE, owner, .due = {UINT64_MAX, UINT64_MAX}};
    }
    Places places = find_places(&schedule);
    settle_matching(&schedule, &places);
    bool frees = false;
    for (int m = 0; m < schedule.message_count; m++) {
        make_room(&schedule, &places, m);
        settle_forms(&schedule, &places, m);
        frees |= schedule.messages[m].halves[SENDER].freed || schedule.messages[m].halves[RECEIVER].freed;
        for (int i = matched_at(&schedule, &places, m) - 1; i >= 0; i--) {
            schedule.calls[i].due[SENDER] &= ~(1ULL << m), schedule.calls[i].due[RECEIVER] &= ~(1ULL << m);
        }
    }
    if (frees) {
        schedule.calls[schedule.call_count++] = (Call){.verb = BARRIER};
    }
    return schedule;
}

static void print_post(const Schedule *schedule, const Call *call, FILE *to) {
    static const char *const layouts[] = {"int", "contiguous", "vector", "wide", "transposed", "irregular"};
    const Message *message = &schedule->messages[call->message];
    const Half *half = &message->halves[call->verb];
    bool sends = call->verb == SEND;
    Form form = sends ? send_form(8 * half->timing + 2 * message->mode) : receive_form(2 * half->timing);
    fprintf(to, "%s #%d %s %d, channel %d, tag %d, %s, %d %s %dx%d", form.name, call->message,
            sends ? "to" : "from", message->halves[!call->verb].rank, message->channel, message->tag,
            KIND_NAMES[half->kind], half->count, layouts[half->layout], half->blocks, half->length);
    const struct {
        bool holds;
        const char *name;
    } traits[] = {{!sends && message->any_source, "any source"},
                  {!sends && message->any_tag, "any tag"},
                  {half->alternates, "two buffers"},
                  {half->remakes_type, "new type"},
                  {half->filled_late, "filled late"},
                  {half->freed, "freed"},
                  {half->probes, "probed"},
                  {message->cancelled, "cancelled"}};
    for (int i = 0; i < LENGTH(traits); i++) {
        fprintf(to, traits[i].holds ? ", %s" : "", traits[i].name);
    }
}

void schedule_print(const Schedule *schedule, FILE *to) {
    static const char *const verbs[] = {[COMPLETE] = "complete", "test once",     "MPI_Iprobe",  "pause",
                                        "MPI_Barrier",           "MPI_Allreduce", "MPI_Sendrecv"};
    for (const Call *call = schedule->calls; call < schedule->calls + schedule->call_count; call++) {
        if (!is_mine(call)) {
            continue;
        }
        fprintf(to, "%3d ", (int)(call - schedule->calls));
        call->verb <= RECEIVE ? print_post(schedule, call, to) : (void)fputs(verbs[call->verb], to);
        fprintf(to, call->verb == COMPLETE || call->verb == TEST_ONCE ? " by %s\n" : "\n",
                COMPLETIONS[call->completion].name);
    }
}
