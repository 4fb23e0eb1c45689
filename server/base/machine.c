#include "base/machine.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <sys/statvfs.h>
#include <unistd.h>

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

/* A limit that is missing, or is the word "max", reads as 0. */
static double within(double amount, double limit) {
    return limit > 0 ? fmin(amount, limit) : amount;
}

/* Version 2 of control groups: the least of `amount` and of what `parse` makes of the file `name`,
 * in this process's group and in each group above it. */
static double within_groups(double amount, const char *name, double (*parse)(const char *)) {
    char line[64], group[PATH_MAX - 16], folder[PATH_MAX];
    read_line("/proc/self", "cgroup", group, sizeof group); /* "0::/a/b" */
    group[strcspn(group, "\n")] = '\0';
    snprintf(folder, sizeof folder, "/sys/fs/cgroup%s", strncmp(group, "0::", 3) ? "" : group + 3);
    for (; strlen(folder) >= strlen("/sys/fs/cgroup"); *strrchr(folder, '/') = '\0') {
        read_line(folder, name, line, sizeof line);
        amount = within(amount, parse(line));
    }
    return amount;
}

static double parse_number(const char *line) { return strtod(line, NULL); }

/* The line is "QUOTA PERIOD". */
static double parse_quota(const char *line) {
    return ceil(parse_number(line) / parse_number(strchrnul(line, ' ')));
}

uint64_t usable_cpus(void) {
    cpu_set_t set;
    double cpus = sched_getaffinity(0, sizeof set, &set) ? 1 : CPU_COUNT(&set);
    char quota[64], period[64];
    read_line("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", quota, sizeof quota); /* version 1 */
    read_line("/sys/fs/cgroup/cpu", "cpu.cfs_period_us", period, sizeof period);
    cpus = within(cpus, ceil(parse_number(quota) / parse_number(period)));
    return (uint64_t)within_groups(cpus, "cpu.max", parse_quota);
}

uint64_t usable_memory(void) {
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    char limit[64];
    read_line("/sys/fs/cgroup/memory", "memory.limit_in_bytes", limit,
              sizeof limit); /* version 1 */
    return (uint64_t)within_groups(within(bytes, parse_number(limit)), "memory.max", parse_number);
}

uint64_t resident_memory(void) {
    char line[128];
    read_line("/proc/self", "statm", line, sizeof line); /* in pages: all, then those resident */
    return (uint64_t)parse_number(strchrnul(line, ' ')) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t free_disk(const char *folder) {
    struct statvfs disk;
    if (statvfs(folder, &disk) || (disk.f_files && !disk.f_favail))
        return 0;
    return disk.f_bavail * disk.f_frsize;
}
