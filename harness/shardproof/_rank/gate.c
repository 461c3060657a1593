/* This library is preloaded into ranks, and into a user's own command. Once it is turned on, it asks
 * the driver before each operation that changes something in the watched folder. The question is
 * "KIND PATH", and the answer is 'g' to go on, or 'f' to find the disk full. The other end, and the
 * reasons for all this, are in _processes/gate.py. A user's command also tells the driver which files
 * it opens for reading, how it opens the others, and when the disk is really full.
 *
 * Calls within libc are not seen, so the stdio functions are hooked beside the plain ones.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

static char root[PATH_MAX]; /* The watched folder, with a slash at its end. */
#define IS_OFF (!*root)

/* A rank is given one connection, which its threads take turns to use. */
static int shared_line = -1;
static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

void shardproof_gate(int socket, const char *folder) {
    shared_line = socket;
    snprintf(root, sizeof root, "%s", folder);
}

/* A user's command is given an address, to which it connects for each question. */
static struct sockaddr_un driver = {AF_UNIX};

/* A launch script may set PYTHONPATH, which would hide the observer from the job. */
static void keep_observer_first(void) {
    const char *observer = getenv("SHARDPROOF_OBSERVER_PATH"), *others = getenv("PYTHONPATH");
    char *paths;
    if (!observer || (others && !strncmp(others, observer, strlen(observer)))) return;
    if (asprintf(&paths, "%s%s%s", observer, others && *others ? ":" : "", others ?: "") < 0) return;
    setenv("PYTHONPATH", paths, 1);
    free(paths);
}

#define IS_OF_A_COMMAND (*driver.sun_path)

__attribute__((constructor)) static void find_driver(void) {
    const char *address = getenv("SHARDPROOF_GATE"), *folder = getenv("SHARDPROOF_GATED");
    if (!address || !folder) return;
    keep_observer_first();
    snprintf(driver.sun_path, sizeof driver.sun_path, "%s", address);
    snprintf(root, sizeof root, "%s", folder);
}

static const char *after(const char *prefix, const char *path) {
    return strncmp(path, prefix, strlen(prefix)) ? NULL : path + strlen(prefix);
}

/* A user's script may come to its folder by way of "." or "..". */
static void resolve_parent(char whole[2 * PATH_MAX]) {
    char parent[PATH_MAX], name[NAME_MAX + 2], *slash = strrchr(whole, '/');
    snprintf(name, sizeof name, "%s", slash);
    *slash = 0;
    if (realpath(whole, parent)) strcpy(whole, parent);
    strcat(whole, name);
}

/* Returns the path within the watched folder, or NULL. The result lies in `whole`. */
static const char *inside(const char *path, char whole[2 * PATH_MAX]) {
    path = after("/proc/self/cwd/", path) ?: path;
    *whole = 0;
    if (path[0] != '/' && getcwd(whole, PATH_MAX)) strcat(whole, "/");
    strncat(whole, path, PATH_MAX - 1);
    if (IS_OF_A_COMMAND && strstr(whole, "./")) resolve_parent(whole);
    path = after(root, whole);
    return path && !after("../", path) ? path : NULL;
}

static char answer_on(int line, const char *question) {
    char answer;
    ssize_t count;
    while (send(line, question, strlen(question) + 1, MSG_NOSIGNAL) < 0 && errno == EINTR) {}
    while ((count = recv(line, &answer, 1, 0)) < 0 && errno == EINTR) {}
    if (count < 1) raise(SIGKILL); /* The job is over. */
    return answer;
}

static char answer_to(const char *question) {
    char answer = 'g';
    if (shared_line >= 0) {
        pthread_mutex_lock(&one_at_a_time);
        answer = answer_on(shared_line, question);
        pthread_mutex_unlock(&one_at_a_time);
    } else {
        int line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (!connect(line, (struct sockaddr *)&driver, sizeof driver))
            answer = answer_on(line, question);
        close(line);
    }
    return answer;
}

/* Each of the ask functions returns whether the disk is full. */
static int ask(const char *operation, const char *path) {
    if (IS_OFF || !path) return 0;
    int error = errno, is_full = 0;
    char whole[2 * PATH_MAX], question[2 * PATH_MAX + 32];
    if ((path = inside(path, whole))) {
        snprintf(question, sizeof question, "%s %s", operation, path);
        is_full = answer_to(question) == 'f';
    }
    errno = is_full ? ENOSPC : error;
    return is_full;
}

static int ask_at(const char *operation, int descriptor, const char *name) {
    if (IS_OFF) return 0;
    if (name && (name[0] == '/' || descriptor == AT_FDCWD)) return ask(operation, name);
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, sizeof path - 1);
    if (length <= 0 || path[0] != '/') return 0;
    snprintf(path + length, sizeof path - length, "%s%s", name ? "/" : "", name ?: "");
    return ask(operation, path);
}

/* stdio fails only when it empties its buffer, so it is given a device that is really full. */
static int ask_stream(const char *operation, FILE *stream) {
    if (!IS_OFF && stream && __fwritable(stream) && ask_at(operation, fileno(stream), NULL)) {
        int full_disk = open("/dev/full", O_WRONLY);
        dup2(full_disk, fileno(stream));
        close(full_disk);
    }
    return 0;
}

static int ask_open(int folder, const char *path, int flags) {
    int writes = flags & (O_WRONLY | O_RDWR | O_CREAT);
    if (!IS_OF_A_COMMAND) return writes && ask_at("open", folder, path);
    const char *how = flags & O_APPEND ? "append" : flags & (O_TRUNC | O_EXCL) ? "open" : "update";
    return writes && ask_at(how, folder, path);
}

/* It is told afterwards, since the descriptor has the true path of a file behind a link. */
static int tell_if_read(int file, int flags) {
    int error = errno, others = O_WRONLY | O_RDWR | O_CREAT | O_DIRECTORY | O_PATH;
    if (IS_OF_A_COMMAND && file >= 0 && !(flags & others)) ask_at("read", file, NULL);
    errno = error;
    return file;
}

static int flags_of(const char *mode) {
    int writes = strpbrk(mode, "wa+") ? O_WRONLY : 0;
    return writes | (*mode == 'w' ? O_TRUNC : *mode == 'a' ? O_APPEND : 0);
}

/* A job may swallow the error, and then fail in a way that looks like its own fault. */
static void tell_if_full(int earlier_error) {
    int error = errno;
    if (IS_OF_A_COMMAND && (error == ENOSPC || error == EDQUOT)) answer_to("full .");
    errno = error ?: earlier_error;
}

#define CALL(type, call)                                                                           \
    ({                                                                                             \
        int earlier_error = errno;                                                                 \
        errno = 0;                                                                                 \
        type result = call;                                                                        \
        tell_if_full(earlier_error);                                                               \
        result;                                                                                    \
    })

#define HOOK(type, name, parameters, arguments, is_full, failure)                                  \
    type name parameters {                                                                         \
        static __typeof__(name) *real;                                                             \
        if (!real) real = dlsym(RTLD_NEXT, #name);                                                 \
        return (is_full) ? failure : CALL(type, real arguments);                                   \
    }

#define HOOK_OPEN(name, parameters, arguments, folder)                                             \
    int name parameters {                                                                          \
        static __typeof__(name) *real;                                                             \
        if (!real) real = dlsym(RTLD_NEXT, #name);                                                 \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;    \
        va_end(rest);                                                                              \
        if (ask_open(folder, path, flags)) return -1;                                              \
        return tell_if_read(CALL(int, real arguments), flags);                                     \
    }

typedef const char *text;

HOOK_OPEN(open, (text path, int flags, ...), (path, flags, mode), AT_FDCWD)
HOOK_OPEN(open64, (text path, int flags, ...), (path, flags, mode), AT_FDCWD)
HOOK_OPEN(openat, (int at, text path, int flags, ...), (at, path, flags, mode), at)
HOOK_OPEN(openat64, (int at, text path, int flags, ...), (at, path, flags, mode), at)

#define WRITES(descriptor) ask_at("write", descriptor, NULL)
HOOK(ssize_t, write, (int to, const void *data, size_t n), (to, data, n), WRITES(to), -1)
HOOK(ssize_t, writev, (int to, const struct iovec *data, int n), (to, data, n), WRITES(to), -1)
HOOK(ssize_t, pwrite, (int to, const void *data, size_t n, off_t at), (to, data, n, at),
     WRITES(to), -1)
HOOK(ssize_t, pwrite64, (int to, const void *data, size_t n, off64_t at), (to, data, n, at),
     WRITES(to), -1)
HOOK(ssize_t, sendfile, (int to, int from, off_t *at, size_t n), (to, from, at, n), WRITES(to), -1)
HOOK(ssize_t, sendfile64, (int to, int from, off64_t *at, size_t n), (to, from, at, n),
     WRITES(to), -1)
HOOK(int, fsync, (int file), (file), ask_at("sync", file, NULL), -1)
HOOK(int, fdatasync, (int file), (file), ask_at("sync", file, NULL), -1)

#define HOOK_FOPEN(name)                                                                           \
    FILE *name(text path, text mode) {                                                             \
        static __typeof__(name) *real;                                                             \
        if (!real) real = dlsym(RTLD_NEXT, #name);                                                 \
        if (ask_open(AT_FDCWD, path, flags_of(mode))) return NULL;                                 \
        FILE *stream = CALL(FILE *, real(path, mode));                                             \
        if (stream) tell_if_read(fileno(stream), flags_of(mode));                                  \
        return stream;                                                                             \
    }

HOOK_FOPEN(fopen)
HOOK_FOPEN(fopen64)
HOOK(size_t, fwrite, (const void *data, size_t size, size_t n, FILE *to), (data, size, n, to),
     ask_stream("write", to), 0)
HOOK(int, fflush, (FILE *stream), (stream), ask_stream("flush", stream), EOF)
HOOK(int, fclose, (FILE *stream), (stream), ask_stream("close", stream), EOF)

HOOK(int, mkdir, (text path, mode_t mode), (path, mode),
     ask("mkdir", path) && access(path, F_OK) && (errno = ENOSPC), -1)
HOOK(int, link, (text from, text to), (from, to), ask("link", to), -1)
HOOK(int, symlink, (text from, text to), (from, to), ask("link", to), -1)

/* These need no space. */
#define NEVER_FULL(question) (question, 0)
HOOK(int, rename, (text from, text to), (from, to), NEVER_FULL(ask("rename", to)), -1)
HOOK(int, renameat, (int here, text from, int there, text to), (here, from, there, to),
     NEVER_FULL(ask_at("rename", there, to)), -1)
HOOK(int, unlink, (text path), (path), NEVER_FULL(ask("unlink", path)), -1)
HOOK(int, unlinkat, (int at, text path, int flags), (at, path, flags),
     NEVER_FULL(ask_at("unlink", at, path)), -1)
HOOK(int, remove, (text path), (path), NEVER_FULL(ask("unlink", path)), -1)
HOOK(int, rmdir, (text path), (path), NEVER_FULL(ask("rmdir", path)), -1)
HOOK(int, ftruncate, (int file, off_t size), (file, size),
     NEVER_FULL(ask_at("truncate", file, NULL)), -1)
HOOK(int, ftruncate64, (int file, off64_t size), (file, size),
     NEVER_FULL(ask_at("truncate", file, NULL)), -1)
