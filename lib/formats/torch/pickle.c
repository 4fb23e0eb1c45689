/* A pickle is a program for a stack machine:
 *
 *     (opcode  [little-endian operand  [that many bytes]])...  '.'
 *
 * The table has the opcodes that Python writes in protocols 2 to 5. None of them recurses, and each
 * takes time and memory only for what it pops, so the cost is linear in their count. */
#include "formats/torch/pickle.h"

enum {
    MAX_OPCODES = 8000000, /* a tensor takes about 30 */
    BLOCK_BYTES = 256 << 10,
    STOP = '.',
    MARKED = 255, /* takes all since the last mark */
};

typedef struct machine {
    qd_pickles *pickles;
    qd_list stack, memo; /* qd_py * */
    qd_list marks;       /* size_t: heights of the stack */
    qd_py *none;
    qd_error *error;
    /* Of the current opcode. What it takes is off the stack, and lasts until the next push. */
    uint64_t operand;
    qd_py **taken;
    size_t taken_count;
} machine;

typedef struct opcode opcode;
struct opcode {
    bool (*run)(machine *, const opcode *);
    uint8_t operand_bytes, takes, kind;
    int8_t constant;
};

static bool fail(const machine *m, const char *what) {
    qd_fail(m->error, QD_MALFORMED_FILE, "its pickle %s, near byte %zu", what,
            m->pickles->position);
    return false;
}

static const uint8_t *consume(machine *m, uint64_t bytes) {
    qd_pickles *p = m->pickles;
    if (bytes <= p->bytes - p->position) {
        p->position += bytes;
        return p->data + p->position - bytes;
    }
    if (p->clipped)
        qd_fail(m->error, QD_TOO_LARGE, "its pickle may take at most %d MiB, apart from tensors",
                QD_MAX_PICKLE_BYTES >> 20);
    else
        fail(m, "is cut short");
    return NULL;
}

/* `bytes` is a multiple of a pointer's size. */
static void *carve(machine *m, size_t bytes) {
    qd_pickles *p = m->pickles;
    if (bytes > p->spare_bytes) {
        void **block = qd_list_extend(&p->blocks, 1, sizeof *block, m->error);
        if (!block || !(*block = qd_allocate(QD_MAX(bytes, BLOCK_BYTES), 1, m->error)))
            return NULL;
        p->spare = *block;
        p->spare_bytes = QD_MAX(bytes, BLOCK_BYTES);
    }
    p->spare_bytes -= bytes;
    return p->spare + p->spare_bytes;
}

static qd_py *make(machine *m, qd_py value) {
    qd_py *made = carve(m, sizeof *made);
    return made ? memcpy(made, &value, sizeof value) : NULL;
}

/* Items have room up to the next power of two, and for four at least. */
static bool add(machine *m, qd_py *to, qd_py *item) {
    if (to->count == 0 || (to->count >= 4 && !(to->count & (to->count - 1)))) {
        qd_py **items = carve(m, QD_MAX(2 * to->count, 4) * sizeof(qd_py *));
        if (!items)
            return false;
        to->items = to->count ? memcpy(items, to->items, to->count * sizeof(qd_py *)) : items;
    }
    to->items[to->count++] = item;
    return true;
}

static bool add_taken(machine *m, qd_py *to, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!add(m, to, m->taken[i]))
            return false;
    return true;
}

static bool append_to(machine *m, qd_list *list, qd_py *value) {
    qd_py **slot = value ? qd_list_extend(list, 1, sizeof(qd_py *), m->error) : NULL;
    if (slot)
        *slot = value;
    return slot != NULL;
}

static bool push(machine *m, qd_py *value) { return append_to(m, &m->stack, value); }

static size_t last_mark(const machine *m) {
    return m->marks.count ? ((size_t *)m->marks.items)[m->marks.count - 1] : 0;
}

static qd_py *top(const machine *m) {
    if (m->stack.count > last_mark(m))
        return ((qd_py **)m->stack.items)[m->stack.count - 1];
    fail(m, "uses a value that is not there");
    return NULL;
}

static bool take(machine *m, size_t takes) {
    size_t above = m->stack.count - last_mark(m);
    if (takes == MARKED ? !m->marks.count : takes > above)
        return fail(m, "uses a value that is not there");
    m->marks.count -= takes == MARKED;
    m->taken_count = takes == MARKED ? above : takes;
    m->stack.count -= m->taken_count;
    m->taken = (qd_py **)m->stack.items + m->stack.count;
    return true;
}

/* ---- Opcodes ---- */

static bool ignore(machine *m, const opcode *op) {
    (void)m, (void)op;
    return true;
}

static bool mark(machine *m, const opcode *op) {
    (void)op;
    size_t *height = qd_list_extend(&m->marks, 1, sizeof *height, m->error);
    if (height)
        *height = m->stack.count;
    return height != NULL;
}

static bool scalar(machine *m, const opcode *op) {
    /* Only the integer of four bytes is signed. */
    int64_t integer = (int32_t)(uint32_t)m->operand + op->constant;
    return push(m, make(m, (qd_py){op->kind, .integer = integer}));
}

static bool long_integer(machine *m, const opcode *op) {
    const uint8_t *data = consume(m, m->operand);
    if (!data)
        return false;
    qd_py value = {.kind = m->operand > sizeof value.integer ? QD_PY_OTHER : op->kind};
    if (value.kind == QD_PY_INT && m->operand) {
        value.integer = data[m->operand - 1] & 0x80 ? -1 : 0;
        memcpy(&value.integer, data, m->operand);
    }
    return push(m, make(m, value));
}

static bool string(machine *m, const opcode *op) {
    const char *text = (const char *)consume(m, m->operand);
    return text && push(m, make(m, (qd_py){op->kind, 0, (uint32_t)m->operand, .text = text}));
}

static bool container(machine *m, const opcode *op) {
    qd_py *made = make(m, (qd_py){.kind = op->kind});
    return made && add_taken(m, made, m->taken_count) && push(m, made);
}

static bool persistent(machine *m, const opcode *op) {
    return container(m, op) && append_to(m, &m->pickles->persistent, top(m));
}

/* Two lines of text. */
static bool global(machine *m, const opcode *op) {
    qd_py *made = make(m, (qd_py){.kind = op->kind});
    for (const qd_pickles *p = m->pickles; made && made->count < 2;) {
        const uint8_t *start = p->data + p->position;
        const uint8_t *end = memchr(start, '\n', p->bytes - p->position);
        size_t length = (size_t)((end ? end : p->data + p->bytes) - start);
        qd_py line = {QD_PY_TEXT, 0, (uint32_t)length, .text = (const char *)start};
        qd_py *item = consume(m, length + 1) ? make(m, line) : NULL;
        if (!item || !add(m, made, item))
            return false;
    }
    return push(m, made);
}

static bool call(machine *m, const opcode *op) {
    qd_py *made = make(m, (qd_py){.kind = op->kind});
    return made && add_taken(m, made, QD_PY_STATE) && add(m, made, m->none) && push(m, made);
}

static bool build(machine *m, const opcode *op) {
    qd_py *object = top(m);
    if (!object || object->kind != op->kind)
        return object && fail(m, "sets the state of a non-object");
    object->items[QD_PY_STATE] = m->taken[0];
    return true;
}

static bool extend(machine *m, const opcode *op) {
    qd_py *to = top(m);
    if (!to || (to->kind != op->kind && to->kind != QD_PY_OBJECT))
        return to && fail(m, "appends to something other than a list or a dict");
    if (op->kind == QD_PY_DICT && m->taken_count % 2)
        return fail(m, "has a key without a value");
    bool needs_keys = to->kind == QD_PY_OBJECT && op->kind == QD_PY_LIST;
    for (size_t i = 0; i < m->taken_count; i++)
        if ((needs_keys && !add(m, to, m->none)) || !add(m, to, m->taken[i]))
            return false;
    return true;
}

static bool remember(machine *m, const opcode *op) {
    size_t index = op->operand_bytes ? m->operand : m->memo.count;
    qd_py *value = top(m);
    if (!value || index > m->pickles->opcodes)
        return value && fail(m, "has a memo index out of range");
    if (index >= m->memo.count &&
        !qd_list_extend(&m->memo, index + 1 - m->memo.count, sizeof(qd_py *), m->error))
        return false;
    ((qd_py **)m->memo.items)[index] = value;
    return true;
}

static bool recall(machine *m, const opcode *op) {
    (void)op;
    qd_py *value = m->operand < m->memo.count ? ((qd_py **)m->memo.items)[m->operand] : NULL;
    return value ? push(m, value) : fail(m, "refers to a missing memo entry");
}

static const opcode opcodes[256] = {
    [0x80] = {ignore, 1},                         /* PROTO */
    [0x95] = {ignore, 8},                         /* FRAME */
    ['0'] = {ignore, 0, 1},                       /* POP */
    ['1'] = {ignore, 0, MARKED},                  /* POP_MARK */
    ['('] = {mark},                               /* MARK */
    ['N'] = {scalar, 0, 0, QD_PY_NONE},           /* NONE */
    [0x88] = {scalar, 0, 0, QD_PY_INT, 1},        /* NEWTRUE */
    [0x89] = {scalar, 0, 0, QD_PY_INT},           /* NEWFALSE */
    ['K'] = {scalar, 1, 0, QD_PY_INT},            /* BININT1 */
    ['M'] = {scalar, 2, 0, QD_PY_INT},            /* BININT2 */
    ['J'] = {scalar, 4, 0, QD_PY_INT},            /* BININT */
    ['G'] = {scalar, 8, 0, QD_PY_OTHER},          /* BINFLOAT */
    [0x8a] = {long_integer, 1, 0, QD_PY_INT},     /* LONG1 */
    [0x8b] = {long_integer, 4, 0, QD_PY_INT},     /* LONG4 */
    [0x8c] = {string, 1, 0, QD_PY_TEXT},          /* SHORT_BINUNICODE */
    ['X'] = {string, 4, 0, QD_PY_TEXT},           /* BINUNICODE */
    [0x8d] = {string, 8, 0, QD_PY_TEXT},          /* BINUNICODE8 */
    ['U'] = {string, 1, 0, QD_PY_TEXT},           /* SHORT_BINSTRING */
    ['T'] = {string, 4, 0, QD_PY_TEXT},           /* BINSTRING */
    ['C'] = {string, 1, 0, QD_PY_OTHER},          /* SHORT_BINBYTES */
    ['B'] = {string, 4, 0, QD_PY_OTHER},          /* BINBYTES */
    [0x8e] = {string, 8, 0, QD_PY_OTHER},         /* BINBYTES8 */
    [0x96] = {string, 8, 0, QD_PY_OTHER},         /* BYTEARRAY8 */
    [')'] = {container, 0, 0, QD_PY_TUPLE},       /* EMPTY_TUPLE */
    [0x85] = {container, 0, 1, QD_PY_TUPLE},      /* TUPLE1 */
    [0x86] = {container, 0, 2, QD_PY_TUPLE},      /* TUPLE2 */
    [0x87] = {container, 0, 3, QD_PY_TUPLE},      /* TUPLE3 */
    ['t'] = {container, 0, MARKED, QD_PY_TUPLE},  /* TUPLE */
    [']'] = {container, 0, 0, QD_PY_LIST},        /* EMPTY_LIST */
    [0x8f] = {container, 0, 0, QD_PY_LIST},       /* EMPTY_SET */
    [0x91] = {container, 0, MARKED, QD_PY_LIST},  /* FROZENSET */
    ['}'] = {container, 0, 0, QD_PY_DICT},        /* EMPTY_DICT */
    ['a'] = {extend, 0, 1, QD_PY_LIST},           /* APPEND */
    ['e'] = {extend, 0, MARKED, QD_PY_LIST},      /* APPENDS */
    [0x90] = {extend, 0, MARKED, QD_PY_LIST},     /* ADDITEMS */
    ['s'] = {extend, 0, 2, QD_PY_DICT},           /* SETITEM */
    ['u'] = {extend, 0, MARKED, QD_PY_DICT},      /* SETITEMS */
    ['c'] = {global, 0, 0, QD_PY_GLOBAL},         /* GLOBAL */
    [0x93] = {container, 0, 2, QD_PY_GLOBAL},     /* STACK_GLOBAL */
    ['Q'] = {persistent, 0, 1, QD_PY_PERSISTENT}, /* BINPERSID */
    ['R'] = {call, 0, 2, QD_PY_OBJECT},           /* REDUCE */
    [0x81] = {call, 0, 2, QD_PY_OBJECT},          /* NEWOBJ */
    [0x92] = {call, 0, 3, QD_PY_OBJECT},          /* NEWOBJ_EX */
    ['b'] = {build, 0, 1, QD_PY_OBJECT},          /* BUILD */
    ['q'] = {remember, 1},                        /* BINPUT */
    ['r'] = {remember, 4},                        /* LONG_BINPUT */
    [0x94] = {remember},                          /* MEMOIZE */
    ['h'] = {recall, 1},                          /* BINGET */
    ['j'] = {recall, 4},                          /* LONG_BINGET */
};

static bool step(machine *m, uint8_t code) {
    const opcode *op = &opcodes[code];
    if (!op->run)
        return qd_fail(m->error, QD_MALFORMED_FILE,
                       "its pickle has the opcode 0x%02x at byte %zu, which torch.save does not "
                       "write in protocols 2 to 5",
                       code, m->pickles->position - 1);
    if (++m->pickles->opcodes > MAX_OPCODES)
        return qd_fail(m->error, QD_TOO_LARGE, "its pickle may have at most %d opcodes",
                       MAX_OPCODES);
    const uint8_t *operand = consume(m, op->operand_bytes);
    if (!operand)
        return false;
    m->operand = qd_load_uint(operand, op->operand_bytes);
    return take(m, op->takes) && op->run(m, op);
}

qd_py *qd_unpickle(qd_pickles *pickles, qd_error *error) {
    machine m = {.pickles = pickles, .error = error};
    const uint8_t *code = NULL;
    bool ok = (m.none = make(&m, (qd_py){.kind = QD_PY_NONE})) &&
              qd_list_extend(&m.stack, 0, sizeof(qd_py *), error);
    while (ok && (code = consume(&m, 1)) && *code != STOP)
        ok = step(&m, *code);
    qd_py *value = ok && code ? top(&m) : NULL;
    free(m.stack.items);
    free(m.memo.items);
    free(m.marks.items);
    return value;
}

bool qd_pickles_open(qd_pickles *pickles, const qd_source *source, qd_error *error) {
    size_t bytes = QD_MIN(source->size, QD_MAX_PICKLE_BYTES);
    *pickles = (qd_pickles){qd_allocate(bytes, 1, error), bytes, .clipped = bytes < source->size};
    return pickles->data && qd_source_read(source, 0, pickles->data, bytes, error);
}

void qd_pickles_free(qd_pickles *pickles) {
    for (size_t i = 0; i < pickles->blocks.count; i++)
        free(((void **)pickles->blocks.items)[i]);
    free(pickles->blocks.items);
    free(pickles->persistent.items);
    free(pickles->data);
}
