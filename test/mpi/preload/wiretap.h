// What wiretap.c has seen. A program finds it with dlsym.
#pragma once

enum { WIRETAP_ROOM = 64, EVERY_RANK = -100 };

typedef struct {
    int destination; // EVERY_RANK for MPI_Alltoallv
    const void *buffer;
    int count;
} Tapped;

typedef struct {
    int count;
    Tapped calls[WIRETAP_ROOM];
} Wiretap;
