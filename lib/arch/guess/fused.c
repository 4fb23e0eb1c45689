/* The linear layers that vLLM joins into one matrix, as their names tell. */
#include <stdio.h>

#include "arch/guess/loading.h"

enum { MAX_NAME = 1024 };

static const char *const fused[][QD_MAX_FUSED] = {
    {"q_proj", "k_proj", "v_proj"},     {"query", "key", "value"},
    {"gate_proj", "up_proj"},           {"w1", "w3"},
    {"q_a_proj", "kv_a_proj_with_mqa"}, {"in_proj_qkv", "in_proj_z"},
    {"in_proj_b", "in_proj_a"},
};

/* The length of what comes before the module's name, if the tensor is its weight; or else 0. */
static size_t parent_length(const char *name, const char *module) {
    char end[64];
    size_t length = strlen(name), tail = (size_t)snprintf(end, sizeof end, ".%s.weight", module);
    return length > tail && !strcmp(name + length - tail, end) ? length - tail : 0;
}

static qd_fused gather(const qd_checkpoint *checkpoint, const qd_tensor *tensor, size_t length,
                       const char *const *modules) {
    qd_fused found = {0};
    for (size_t i = 0; i < QD_MAX_FUSED && modules[i]; i++) {
        char name[MAX_NAME];
        snprintf(name, sizeof name, "%.*s.%s.weight", (int)length, tensor->name, modules[i]);
        size_t index;
        if (qd_checkpoint_find(checkpoint, name, &index) &&
            qd_tensor_at(checkpoint, index)->layout.shape.rank == 2 &&
            qd_tensor_at(checkpoint, index)->layout.cols == tensor->layout.cols)
            found.of[found.count++] = index;
    }
    return found;
}

qd_fused qd_fused_with(const qd_checkpoint *checkpoint, const qd_tensor *tensor) {
    bool may_fuse = tensor->layout.shape.rank == 2 && strlen(tensor->name) < MAX_NAME / 2;
    for (size_t set = 0; may_fuse && set < QD_COUNT(fused); set++)
        for (size_t i = 0, length; i < QD_MAX_FUSED && fused[set][i]; i++)
            if ((length = parent_length(tensor->name, fused[set][i])))
                return gather(checkpoint, tensor, length, fused[set]);
    return (qd_fused){1, {(size_t)(tensor - qd_tensor_at(checkpoint, 0))}};
}

size_t qd_first_expert(const qd_checkpoint *checkpoint, const qd_tensor *tensor) {
    static const char *const downs[] = {"down_proj", "w2"};
    size_t index = (size_t)(tensor - qd_tensor_at(checkpoint, 0));
    const char *experts = strstr(tensor->name, ".experts.");
    for (size_t i = 0; experts && qd_is_expert(tensor) && i < QD_COUNT(downs); i++) {
        char name[MAX_NAME];
        snprintf(name, sizeof name, "%.*s.experts.0.%s.weight", (int)(experts - tensor->name),
                 tensor->name, downs[i]);
        size_t found;
        if (qd_checkpoint_find(checkpoint, name, &found))
            return found;
    }
    return index;
}
