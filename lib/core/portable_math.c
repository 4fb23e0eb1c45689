/* Each reduces its argument to a small range, and sums a power series there. */
#include "core/portable_math.h"

#include <assert.h>
#include <math.h>

enum { TERMS = 20 };

double qd_exp(double x) {
    assert(fabs(x) < 700);
    double octaves = rint(x / M_LN2), rest = x - octaves * M_LN2, sum = 1;
    for (int term = TERMS; term > 0; term--)
        sum = 1 + sum * rest / term;
    return ldexp(sum, (int)octaves);
}

/* log(m) = 2 (z + z^3 / 3 + z^5 / 5 + ...), with z = (m - 1) / (m + 1). */
double qd_log(double x) {
    assert(x > 0 && isfinite(x));
    int octaves;
    double mantissa = 2 * frexp(x, &octaves), z = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int term = TERMS; term >= 0; term--)
        sum = sum * z * z + 1.0 / (2 * term + 1);
    return 2 * z * sum + (octaves - 1) * M_LN2;
}

void qd_sincos(double x, double *sine, double *cosine) {
    double rest = remainder(x, 2 * M_PI), square = rest * rest, odd = 1, even = 1;
    for (int term = TERMS; term > 0; term--) {
        odd = 1 - odd * square / ((2 * term) * (2 * term + 1));
        even = 1 - even * square / ((2 * term - 1) * (2 * term));
    }
    *sine = odd * rest;
    *cosine = even;
}
