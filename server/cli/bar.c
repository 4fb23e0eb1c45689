#include "cli/bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/table.h"

enum { MOST_CELLS = 40, USUAL_COLUMNS = 80 };

static const job *_Atomic shown;
static _Atomic uint64_t downloaded, to_download;
static int drawn; /* columns */

bool bar_show_download(const progress *watch) {
    to_download = watch->total_bytes;
    downloaded = watch->done_bytes;
    return true;
}

void bar_show_job(const job *running) { shown = running; }

void bar_draw(void) {
    const job *running = shown;
    uint64_t total = running ? running->total_bytes : to_download;
    uint64_t done = MIN(total, running ? running->done_bytes : downloaded);
    if (!total)
        return;
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    /* A line that wrapped could not be drawn over. */
    int room = (window.ws_col ? window.ws_col : USUAL_COLUMNS) - 1;
    double share = (double)done / (double)total;
    char line[160];
    int length =
        snprintf(line, sizeof line, "%-11s %3d%% %9s of %s ", running ? "working" : "downloading",
                 (int)(100 * share), text_of_size(done).text, text_of_size(total).text);
    int cells = MIN(MOST_CELLS, room - length - 2);
    if (cells > 0) {
        line[length++] = '[';
        for (int i = 0; i < cells; i++)
            line[length++] = i < (int)(share * cells) ? '#' : '.';
        line[length++] = ']';
    }
    drawn = MIN(room, MAX(drawn, length));
    fprintf(stderr, "\r%-*.*s", drawn, MIN(room, length), line);
}

void bar_erase(void) {
    if (drawn)
        fprintf(stderr, "\r%*s\r", drawn, "");
    drawn = 0;
}
