/* Code for the settings that only one architecture has. It stands beside the description, and any
 * member may be NULL. */
#ifndef QD_ARCH_QUIRKS_H
#define QD_ARCH_QUIRKS_H

#include "arch/gguf/reader.h"
#include "arch/hparams.h"

struct qd_quirks {
    bool (*fits)(const json_t *config);
    /* Each of these three follows the common code for the same job. */
    bool (*read_sizes)(const qd_model *model, qd_hparams *hp, qd_error *error);
    bool (*read_behaviour)(const qd_model *model, qd_hparams *hp, qd_error *error);
    void (*read_gguf)(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp);
    /* This one comes first, and the common code leaves out the sizes that it has written. */
    void (*write_gguf)(const char *prefix, const qd_hparams *hp, qd_metadata *m);
};

#endif
