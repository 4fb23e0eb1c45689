/* What a family of chat templates writes, as data. */
#ifndef QD_TOKENIZER_CHAT_FORMAT_H
#define QD_TOKENIZER_CHAT_FORMAT_H

#include "core/base.h"

typedef enum qd_role { QD_ROLE_SYSTEM, QD_ROLE_USER, QD_ROLE_ASSISTANT, QD_ROLE_COUNT } qd_role;

/* A pattern is text in which these bytes stand for something. */
#define BOS "\001"
#define EOS "\002"
#define TEXT "\003"    /* the message's content */
#define THOUGHT "\004" /* its reasoning */
#define PROMPT "\005"  /* the default system prompt, which is read from the template */
#define SYSTEM "\006"  /* the system message, in the one user's turn that holds it */
/* These are Python's strip() and its kin, applied to what the pattern within gives. */
#define OPEN_STRIP "\020"
#define STRIP(pattern) OPEN_STRIP pattern "\021"
#define RSTRIP(pattern) OPEN_STRIP pattern "\022"
#define STRIP_NEWLINES(pattern) OPEN_STRIP pattern "\023"
#define LSTRIP_NEWLINES(pattern) OPEN_STRIP pattern "\024"
#define RSTRIP_BLANKS(pattern) OPEN_STRIP pattern "\025"
#define PLACEHOLDERS "\001\002\003\004\005\006\020\021\022\023\024\025"

typedef enum qd_system_place {
    QD_OWN_TURN,
    QD_IN_FIRST_USER_TURN,
    QD_IN_LAST_USER_TURN,
    QD_IN_CLOSING_USER_TURN, /* and nowhere if the assistant has the last word */
} qd_system_place;

/* What becomes of reasoning in an answer's content. */
typedef enum qd_think_tags {
    QD_KEEPS_TAGS,
    QD_SPLITS_TAGS,       /* it becomes the THOUGHT, unless a field has one */
    QD_DROPS_TO_LAST_TAG, /* only what follows </think> stays */
    QD_DROPS_TO_FIRST_TAG,
} qd_think_tags;

typedef enum qd_stripped { QD_STRIPS_NOTHING, QD_STRIPS_CONTENT, QD_STRIPS_PARTS } qd_stripped;

/* Patterns other than those of the user's and the assistant's turns may be NULL. */
typedef struct qd_chat_format {
    const char *start, *end;
    const char *turns[QD_ROLE_COUNT]; /* with no system's, a system message is refused */
    const char *no_system;            /* in place of a first system message */
    const char *listed_system;        /* for one whose content is a list */
    const char *last_answer;          /* for an answer that ends the chat */
    const char *thinking_answer;      /* for one with a THOUGHT, after the user's last message */
    qd_system_place system_place;
    bool takes_any_order;    /* else user and assistant take turns, after one system message */
    bool skips_empty_system; /* as if it were not there */

    qd_stripped stripped;      /* before anything else; QD_STRIPS_PARTS spares the system's */
    const char *between_parts; /* of content that is a list */

    bool counts_empty_thought;
    qd_think_tags think_tags;
    /* For SmolLM3, whose system message may hold /think or /no_think: the format for the latter. */
    const struct qd_chat_format *no_think;

    const char *refused[2]; /* text that the template treats in a way that no pattern can say */
} qd_chat_format;

/* A template is known by the XXH3 of its text, with LF for CRLF and without a last newline. So any
 * edit makes it unknown, except one of its default system prompt: that is hashed as one NUL, from
 * where it follows `before_prompt` and wherever it stands again. */
typedef struct qd_known_template {
    uint64_t hash;
    const qd_chat_format *format;
    const char *before_prompt; /* NULL if it has no prompt to be read */
    char quote;                /* of the string that holds the prompt */
} qd_known_template;

/* It ends with a row that has no format. */
extern const qd_known_template qd_known_templates[];

#endif
