/* Functions of doubles that give the same bits on every machine, as no libm promises to. They use
 * only the operations that IEEE 754 fixes, and are good to some 14 digits. They are slow. */
#ifndef QD_CORE_PORTABLE_MATH_H
#define QD_CORE_PORTABLE_MATH_H

/* |x| must be below 700. */
double qd_exp(double x);
/* x must be finite and above zero. */
double qd_log(double x);
/* The error grows with |x|, to 1e-10 at a million. */
void qd_sincos(double x, double *sine, double *cosine);

#endif
