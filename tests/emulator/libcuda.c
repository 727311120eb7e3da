// The bindings find every driver function through this one, which asks driver.py.

void* (*resolve)(const char*);

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long flags, int* status) {
    *function = resolve(name);
    if (status) *status = *function ? 0 : 1;
    return 0;
}

// For timing the host's own work: it stands in for a call that succeeds at once.
int do_nothing(void) { return 0; }
