/* Preloaded into llama.cpp's tools. They print their results through a thread that they do not wait
 * for, so on a busy machine the end of the output is lost. Each tool's last call is the one below.
 */

/* From libllama-common, which is C++. */
void *main_log(void) __asm__("_Z15common_log_mainv") __attribute__((weak));
void flush_log(void *log) __asm__("_Z16common_log_flushP10common_log") __attribute__((weak));

void llama_backend_free(void);

/* The real one only frees tables, which the exit does too. */
void llama_backend_free(void) {
    if (flush_log)
        flush_log(main_log());
}
