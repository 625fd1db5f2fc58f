// Checks that this processor can run a tuned build. It is C because every Rust
// function of a tuned build may itself contain the instructions in question.

#include <stddef.h>

// The first instruction set that the build needs and the processor lacks, or NULL.
const char *pgpsi_missing_cpu_feature(void) {
#ifdef PGPSI_TUNED
    __builtin_cpu_init();
#define REQUIRE(name)                                                                              \
    if (!__builtin_cpu_supports(name))                                                             \
        return name;
    REQUIRE("avx2")
    REQUIRE("bmi")
    REQUIRE("bmi2")
    REQUIRE("fma")
    REQUIRE("pclmul")
    REQUIRE("aes")
#endif
    return NULL;
}
