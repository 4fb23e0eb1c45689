/* Reading the values of config.json and its like, which may be anything. */
#ifndef QD_ARCH_CONFIG_H
#define QD_ARCH_CONFIG_H

#include "core/base.h"
#include "formats/json/settings.h"

/* Either must fit 32 bits. */
typedef enum qd_number_kind { QD_WHOLE, QD_REAL } qd_number_kind;

typedef struct qd_optional {
    bool given;
    double value;
} qd_optional;

/* A flag, which Python also takes as a number. */
bool qd_setting_on(const json_t *object, const char *name);
bool qd_optional_setting(const json_t *object, const char *name, qd_number_kind kind,
                         qd_optional *number, qd_error *error);
/* A number above 0. With a `fallback` of 0, it must be there. */
bool qd_positive_setting(const json_t *object, const char *name, qd_number_kind kind,
                         double fallback, double *value, qd_error *error);

/* The same for a whole number up to `limit`. */
bool qd_size_setting(const json_t *object, const char *name, uint64_t fallback, uint64_t limit,
                     uint64_t *size, qd_error *error);
/* A whole number up to a million, which is 0 if it is absent. */
bool qd_count_setting(const json_t *object, const char *name, uint64_t *count, qd_error *error);

/* Whether `layer_types` gives this layer a type other than attention without a window. */
bool qd_is_special_layer(const json_t *config, uint64_t layer);

/* Whether a description's `known_settings`, which may be NULL, has this name. */
bool qd_is_known(const char *known, const char *name);
/* Fails for a setting that changes what a model computes, unless it is known. */
bool qd_check_settings(const json_t *object, const char *known, qd_error *error);

#endif
