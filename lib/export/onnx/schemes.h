/* What format=onnx holds, for those who need nothing of a graph. */
#ifndef QD_EXPORT_ONNX_SCHEMES_H
#define QD_EXPORT_ONNX_SCHEMES_H

#include "codecs/layout.h"

/* Whether it takes the scheme with its default options. */
bool qd_onnx_holds(const qd_scheme *scheme);

#endif
