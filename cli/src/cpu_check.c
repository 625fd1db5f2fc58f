// Ends the command with a message where a tuned build would die of SIGILL.
// It runs before every other constructor, since some of those are Rust.

#include <stdio.h>
#include <stdlib.h>

const char *pgpsi_missing_cpu_feature(void);

__attribute__((constructor(101))) static void check_cpu(void) {
    const char *missing = pgpsi_missing_cpu_feature();
    if (missing != NULL) {
        fprintf(stderr,
                "pgpsi: error: this build needs a processor with %s\n"
                "HINT: Build it with \"make PORTABLE=1\".\n",
                missing);
        _Exit(EXIT_FAILURE);
    }
}
