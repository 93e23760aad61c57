/* Nanoseconds, as measured on an H100 80GB with driver 580. A call that is not here is free. */
#pragma once

enum {
    /* Queued work has two costs: the call, and the delay until the host can see that it is done. */
    LAUNCH_CALL = 3200,
    COPY_CALL = 2000, /* only the sum of a copy's two was measured */
    COPY_DELAY = 4300,
    EVENT_CALL = 800,
    EVENT_DELAY = 800,
    WAIT_EVENT_CALL = 500, /* assumed */

    DEVICE_POINTER_QUERY = 38,
    HOST_POINTER_QUERY = 93, /* of up to three attributes */
    FURTHER_HOST_ATTRIBUTE = 17,

    FIRST_MODULE_LOAD = 64000000,
    MODULE_LOAD = 7000000,
    DEVICE_ALLOCATION = 160000,
    PINNING_A_MEBIBYTE = 406250,
    IPC_GET = 100,
    IPC_OPEN = 145000,
    IPC_CLOSE = 1500000,
};

/* An empty kernel, launched and synchronised, by the size of its parameters. */
static const struct {
    long bytes, nanoseconds;
} LAUNCH_AND_WAIT[] = {{0, 8900}, {256, 9300}, {4096, 10200}, {32768, 17600}};
