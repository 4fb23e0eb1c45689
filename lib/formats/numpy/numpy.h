/* NumPy's two files: .npy holds one array, and .npz is a zip archive of them. */
#ifndef QD_FORMATS_NUMPY_NUMPY_H
#define QD_FORMATS_NUMPY_NUMPY_H

#include "formats/archive/zip.h"

extern const qd_reader qd_npy_reader;
bool qd_read_npz(qd_zip *zip, qd_error *error);

#endif
