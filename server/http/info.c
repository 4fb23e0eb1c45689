/* What the server says of itself. */
#include "base/config.h"
#include "http/routes.h"
#include "jobs/dispatch.h"

__asm__(".pushsection .rodata\n"
        "openapi_text: .incbin \"openapi.yaml\"\n"
        ".byte 0\n"
        ".popsection");
extern const char openapi_text[] __attribute__((visibility("hidden")));

step get_health(request *self) {
    return reply_json(
        self, MHD_HTTP_OK,
        json_pack("{ss ss ss}", "status", "ok", "version", QD_VERSION, "isa", config.isa));
}

step get_readiness(request *self) {
    qd_error error;
    return dispatch_is_ready(&error) ? get_health(self) : reply_error(self, &error);
}

step get_schemes(request *self) {
    qd_error error;
    char *schemes = qd_schemes_json(&error), *mixes = schemes ? qd_mixes_json(&error) : NULL;
    if (mixes)
        reply_text(self, MHD_HTTP_OK,
                   format_text("{\"schemes\":%s,\"mixes\":%s}\n", schemes, mixes));
    else
        reply_error(self, &error);
    free(mixes);
    free(schemes);
    return REPLIED;
}

step get_openapi(request *self) {
    return reply(self, MHD_HTTP_OK,
                 MHD_create_response_from_buffer(strlen(openapi_text), (void *)openapi_text,
                                                 MHD_RESPMEM_PERSISTENT),
                 "application/yaml");
}
