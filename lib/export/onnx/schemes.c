#include "export/onnx/schemes.h"

#include "export/onnx/graph.h"

bool qd_onnx_holds(const qd_scheme *scheme) {
    const qd_recipe recipe = qd_recipe_for(scheme);
    qd_error refusal;
    return qd_onnx_check_recipe(&recipe, &refusal);
}
