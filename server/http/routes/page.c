/* The files of server/web, compiled in. */
#include "http/routes/routes.h"

#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'"

/* clang-format off */
#define WEB_FILES(X)                                                                               \
    X(index, html) X(page, css) X(icon, svg) X(main, js) X(api, js) X(charts, js) X(compare, js)   \
    X(curl, js) X(dom, js) X(folder, js) X(input, js) X(jobs, js) X(options, js) X(result, js)       \
    X(quality, js) X(members, js) X(schemes, js) X(publish, js)
/* clang-format on */
#define TYPE_html "text/html"
#define TYPE_css "text/css"
#define TYPE_svg "image/svg+xml"
#define TYPE_json "application/json"
#define TYPE_js "text/javascript"

#define EMBED_FROM(name, path)                                                                     \
    __asm__(".pushsection .rodata\n"                                                               \
            "web_" #name ": .incbin \"" path "\"\n"                                                \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char web_##name[] __attribute__((visibility("hidden")));
#define EMBED(name, extension) EMBED_FROM(name, "server/web/" #name "." #extension)
WEB_FILES(EMBED)
EMBED_FROM(globs, "python/quantd/globs.json")

#define ROW(name, extension) {#name "." #extension, TYPE_##extension "; charset=utf-8", web_##name},
static const struct web_file {
    const char *name, *type, *text;
} web_files[] = {WEB_FILES(ROW) ROW(globs, json)};

static step reply_web_file(request *self, const struct web_file *file) {
    reply(self, MHD_HTTP_OK,
          MHD_create_response_from_buffer(strlen(file->text), (void *)file->text,
                                          MHD_RESPMEM_PERSISTENT),
          file->type);
    reply_header(self, "Content-Security-Policy", POLICY);
    reply_header(self, "X-Content-Type-Options", "nosniff");
    reply_header(self, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    return REPLIED;
}

step get_page(request *self) { return reply_web_file(self, web_files); }

step get_web_file(request *self) {
    for (size_t i = 1; i < COUNT(web_files); i++)
        if (is(self->parameters[0], web_files[i].name))
            return reply_web_file(self, &web_files[i]);
    return reply_error(self, &(qd_error){NOT_FOUND, "the page has no such file"});
}
