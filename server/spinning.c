/* By default, libgomp's threads spin for milliseconds at each barrier. When another process has one
 * of the cores, they spend that time waiting for a thread that is not running. A few microseconds
 * still cover the gap between two loops, so an idle machine loses nothing.
 *
 * libgomp reads the setting in a constructor. It is linked statically so that this one comes first.
 */
#include <stdlib.h>

__attribute__((constructor(101))) static void spin_briefly(void) {
    if (!getenv("OMP_WAIT_POLICY"))
        setenv("GOMP_SPINCOUNT", "1000", 0);
}
