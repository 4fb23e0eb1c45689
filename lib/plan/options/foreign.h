/* The options of llama.cpp's tools and of llm-compressor, and what stands for each here. */
#ifndef QD_PLAN_OPTIONS_FOREIGN_H
#define QD_PLAN_OPTIONS_FOREIGN_H

typedef struct qd_foreign_option {
    const char *names; /* "a|b|c", with underscores */
    const char *tool;
    const char *needs;  /* the advice holds only where this option exists */
    const char *advice; /* a clause that says what to do */
} qd_foreign_option;

/* It ends with NULL names. Of the rows with a name, the first whose advice holds counts. */
extern const qd_foreign_option qd_foreign_options[];

#endif
