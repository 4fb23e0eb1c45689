#include "base/cpus.h"

#include <limits.h>
#include <math.h>
#include <sched.h>

#include "base/common.h"

/* The first line of a file, or an empty string. */
static void read_line(const char *folder, const char *name, char *line, int size) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, size, file))
        *line = '\0';
    if (file)
        fclose(file);
}

static double within_quota(double cpus, const char *quota, const char *period) {
    double allowed = strtod(quota, NULL) / strtod(period, NULL);
    return allowed > 0 ? fmin(cpus, ceil(allowed)) : cpus;
}

uint64_t usable_cpus(void) {
    cpu_set_t set;
    double cpus = sched_getaffinity(0, sizeof set, &set) ? 1 : CPU_COUNT(&set);
    char quota[64], period[64], group[PATH_MAX - 16], folder[PATH_MAX];

    read_line("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", quota, sizeof quota); /* version 1 */
    read_line("/sys/fs/cgroup/cpu", "cpu.cfs_period_us", period, sizeof period);
    cpus = within_quota(cpus, quota, period);

    read_line("/proc/self", "cgroup", group, sizeof group); /* version 2: "0::/a/b" */
    group[strcspn(group, "\n")] = '\0';
    snprintf(folder, sizeof folder, "/sys/fs/cgroup%s", strncmp(group, "0::", 3) ? "" : group + 3);
    for (; strlen(folder) >= strlen("/sys/fs/cgroup"); *strrchr(folder, '/') = '\0') {
        read_line(folder, "cpu.max", quota, sizeof quota); /* "QUOTA PERIOD" */
        cpus = within_quota(cpus, quota, strchrnul(quota, ' '));
    }
    return (uint64_t)cpus;
}
