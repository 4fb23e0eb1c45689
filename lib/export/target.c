#include "export/target.h"

static bool adapt_raw(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                      qd_list *warnings, qd_error *error) {
    (void)model, (void)tensor, (void)warnings;
    return recipe->storage == QD_DENSE ||
           qd_fail(error, QD_INVALID_OPTION,
                   "format=raw has no place for row offsets, so `storage` must be dense");
}

static const qd_target native = {.name = "safetensors",
                                 .extension = "safetensors",
                                 .operations = QD_QUANTIZE | QD_DEQUANTIZE,
                                 .write = qd_write_native};
static const qd_target raw = {.name = "raw",
                              .extension = "bin",
                              .operations = QD_QUANTIZE | QD_DEQUANTIZE,
                              .adapt = adapt_raw,
                              .write = qd_write_raw};
static const qd_target npy = {
    .name = "npy", .extension = "npy", .operations = QD_DEQUANTIZE, .write = qd_write_npy};

const qd_target *const qd_targets[] = {
    &native, &raw, &npy, &qd_gguf_target, &qd_compressed_target, &qd_onnx_target, NULL};

const qd_target *qd_default_target(const qd_checkpoint *checkpoint, qd_operation operation) {
    if (operation != QD_QUANTIZE)
        return &native;
    return checkpoint->gguf ? &qd_gguf_target : checkpoint->onnx ? &qd_onnx_target : &native;
}
