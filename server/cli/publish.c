#include "cli/publish.h"

#include "base/config.h"
#include "cli/inputs.h"
#include "cli/paths.h"
#include "references/destination.h"

static bool use_login(qd_options *options, qd_error *error) {
    if (!config.hf_token_header)
        return qd_fail(error, QD_INVALID_OPTION,
                       "writing to the Hub needs a token; run `hf auth login`, or set HF_TOKEN");
    return qd_options_set(options, "destination_token", strrchr(config.hf_token_header, ' ') + 1,
                          error);
}

bool publish_to(order *self, const char *url, qd_error *error) {
    if (!is_hub_url(url) && !begins(url, "s3://"))
        return qd_fail(error, QD_INVALID_OPTION,
                       "OUT must be a path, hf://owner/name or s3://bucket/key");
    return inputs_allow(url, error) && qd_options_set(self->options, "destination", url, error) &&
           (!is_hub_url(url) || use_login(self->options, error)) &&
           destination_check(self->options, error);
}

size_t publish_count_options(const order *self) {
    static const char *const names[] = {"destination", "destination_token", "public"};
    size_t count = 0;
    for (size_t i = 0; i < COUNT(names); i++)
        count += qd_options_get(self->options, names[i], NULL) != NULL;
    return count;
}
