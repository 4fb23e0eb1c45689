/* What the server says of itself. */
#include "base/config.h"
#include "base/disk.h"
#include "http/routes/routes.h"
#include "jobs/options.h"
#include "jobs/queue/queue.h"

__asm__(".pushsection .rodata\n"
        "openapi_text: .incbin \"openapi.yaml\"\n"
        ".byte 0\n"
        ".popsection");
extern const char openapi_text[] __attribute__((visibility("hidden")));

enum { MIN_ROOM = 4096 }; /* for the row of one job */

step get_health(request *self) {
    return reply_json(
        self, MHD_HTTP_OK,
        json_pack("{ss ss ss}", "status", "ok", "version", QD_VERSION, "isa", config.isa));
}

step get_readiness(request *self) {
    qd_error error;
    if (!queue_is_ready(&error))
        return reply_error(self, &error);
    if (!disk_is_exhausted() && disk_in_use() + MIN_ROOM <= disk_allowed() + disk_evictable())
        return get_health(self);
    qd_fail(&error, QD_DISK_FULL,
            "the disk is full; results can still be read and deleted, but nothing can be stored");
    return reply_problem(self, MHD_HTTP_SERVICE_UNAVAILABLE, &error);
}

step get_schemes(request *self) {
    qd_error error;
    char *schemes = qd_schemes_json(&error), *mixes = schemes ? qd_mixes_json(&error) : NULL;
    char *presets = mixes ? qd_presets_json(&error) : NULL;
    if (presets)
        reply_text(
            self, MHD_HTTP_OK,
            format_text("{\"schemes\":%s,\"mixes\":%s,\"presets\":%s}\n", schemes, mixes, presets));
    else
        reply_error(self, &error);
    free(presets);
    free(mixes);
    free(schemes);
    return REPLIED;
}

step get_options(request *self) {
    static const struct {
        const char *name;
        qd_operation operation;
    } lists[] = {
        {"quantize", QD_QUANTIZE},     {"dequantize", QD_DEQUANTIZE}, {"evaluate", QD_EVALUATE},
        {"importance", QD_IMPORTANCE}, {"batch", QD_OBSERVE},         {"calibration", QD_FIT},
    };
    qd_error error;
    json_t *all = json_object();
    for (size_t i = 0; i < COUNT(lists); i++)
        if (json_object_set_new(all, lists[i].name,
                                describe_options(lists[i].operation, false, &error)))
            json_decrefp(&all);
    return reply_json(self, MHD_HTTP_OK, all);
}

step get_openapi(request *self) {
    return reply(self, MHD_HTTP_OK,
                 MHD_create_response_from_buffer(strlen(openapi_text), (void *)openapi_text,
                                                 MHD_RESPMEM_PERSISTENT),
                 "application/yaml");
}
