/* Guesses from the names that transformers gives. */
#include <fnmatch.h>

#include "arch/guess.h"

#define WEIGHT ".weight"
#define LINEAR                                                                                     \
    "?(*.)@(*proj|*proj_with_mqa|dense*|fc?([12])|fc_in|fc_out|query|key|value|query_key_value|"   \
    "qkv|[qkvo]|*_lin|lin[12]|w[123qkvio]|wi_[01]|?qkv|c_attn|c_fc)" WEIGHT
#define NEVER_QUANTIZED                                                                            \
    "@(*[eE]mbed*|?(*.)@(wte|wpe|shared|relative_attention_bias|*gate|router)" WEIGHT ")"
#define OUTPUT "?(*.)lm_head" WEIGHT

qd_module qd_guess_module(const char *hub_name) {
    return !fnmatch(NEVER_QUANTIZED, hub_name, FNM_EXTMATCH) ? QD_PLAIN_MODULE
           : !fnmatch(OUTPUT, hub_name, FNM_EXTMATCH)        ? QD_OUTPUT_MODULE
           : !fnmatch(LINEAR, hub_name, FNM_EXTMATCH)        ? QD_LINEAR_MODULE
                                                             : QD_UNKNOWN_MODULE;
}
