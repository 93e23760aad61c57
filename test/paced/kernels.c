/* Modules and launches. Of a kernel, only the size of its parameters is read from the PTX. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

typedef struct Kernel {
    struct Kernel *next;
    char *name;
    uint64_t delay;
} Kernel;

typedef struct {
    Kernel *kernels;
} Module;

static _Thread_local uint64_t next_kernel_takes;

/* The size of a list of declarations such as ".param .u32 n" and ".param .align 8 .b8 job[264]". */
static long parameter_bytes(char *list) {
    long bytes = 0;
    for (char *declaration; (declaration = strsep(&list, ","));) {
        long alignment = 0, element = 0, elements = 1;
        for (char *word; (word = strsep(&declaration, " \t\r\n"));) {
            // After the type, .align describes what a pointer points to.
            if (!strcmp(word, ".align") && declaration && !element)
                alignment = atol(declaration);
            else if (word[0] == '.' && word[1] && strchr("bsuf", word[1]) && atol(word + 2))
                element = atol(word + 2) / 8;
            else if (strchr(word, '['))
                elements = atol(strchr(word, '[') + 1);
        }
        alignment = alignment > element ? alignment : element;
        if (element)
            bytes = (bytes + alignment - 1) / alignment * alignment + element * elements;
    }
    return bytes;
}

/* Interpolates between the sizes that were measured. */
static uint64_t launch_and_wait(long bytes) {
    size_t above = 1, last = sizeof LAUNCH_AND_WAIT / sizeof *LAUNCH_AND_WAIT - 1;
    while (above < last && LAUNCH_AND_WAIT[above].bytes < bytes)
        above++;
    __auto_type low = LAUNCH_AND_WAIT[above - 1];
    __auto_type high = LAUNCH_AND_WAIT[above];
    return low.nanoseconds +
           (high.nanoseconds - low.nanoseconds) * (bytes - low.bytes) / (high.bytes - low.bytes);
}

/* `text` follows the word .entry. */
static Kernel *read_kernel(const char *text) {
    text += strspn(text, " \t\r\n");
    size_t name_length = strcspn(text, " \t\r\n({");
    char *name = strndup(text, name_length),
         *list = strndup(text + name_length, strcspn(text + name_length, "){"));
    Kernel *kernel = malloc(sizeof *kernel);
    if (!name || !list || !kernel)
        abort();
    *kernel = (Kernel){.name = name, .delay = launch_and_wait(parameter_bytes(list)) - LAUNCH_CALL};
    free(list);
    return kernel;
}

EXPORT Status cuModuleLoadData(Module **module, const char *ptx) {
    static atomic_bool loaded_before;
    Time start = now();
    if (!strstr(ptx, ".version"))
        return INVALID_PTX;
    if (!(*module = calloc(1, sizeof **module)))
        return OUT_OF_MEMORY;
    while ((ptx = strstr(ptx, ".entry"))) {
        Kernel *kernel = read_kernel(ptx += strlen(".entry"));
        kernel->next = (*module)->kernels;
        (*module)->kernels = kernel;
    }
    charge(start, atomic_exchange(&loaded_before, true) ? MODULE_LOAD : FIRST_MODULE_LOAD);
    return SUCCESS;
}

EXPORT Status cuModuleUnload(Module *module) {
    for (Kernel *kernel; (kernel = module->kernels);) {
        module->kernels = kernel->next;
        free(kernel->name);
        free(kernel);
    }
    free(module);
    return SUCCESS;
}

EXPORT Status cuModuleGetFunction(Kernel **kernel, Module *module, const char *name) {
    for (*kernel = module->kernels; *kernel; *kernel = (*kernel)->next)
        if (!strcmp((*kernel)->name, name))
            return SUCCESS;
    return NOT_FOUND;
}

EXPORT Status cuLaunchKernel(Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                             Stream *stream, void **parameters, void **extra) {
    count(LAUNCHES);
    enqueue(stream, (Cost){.call = LAUNCH_CALL, .delay = kernel->delay, .running = next_kernel_takes});
    next_kernel_takes = 0;
    return SUCCESS;
}

EXPORT void tempi_paced_next_kernel_takes(uint64_t nanoseconds) { next_kernel_takes = nanoseconds; }
