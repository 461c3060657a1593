/* This library is preloaded into ranks, and into a user's own command. Once it is turned on, it asks
 * the driver before each operation that changes something in the watched folder. The question is
 * "KIND PATH", and the answer is 'g' to go on, 'f' to find the disk full, or 'r' to go on and report
 * back when the call has returned. The other end, and the reasons for all this, are in
 * _processes/gate.py. A user's command also tells the driver which thread asks, which files it opens
 * for reading, how it opens the others, and when the disk is really full.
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
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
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

/* A fork of a fork server calls it again, once it has the variables of its own run. */
__attribute__((constructor)) void shardproof_find_driver(void) {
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
    if (IS_OF_A_COMMAND && after(whole, root) && !strcmp(after(whole, root), "/")) return ".";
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

/* Each of the ask functions returns one of these, or the connection on which to report back. */
enum { GO = -1, FULL = -2 };

static int answer_to(const char *operation, const char *path) {
    int error = errno, line = GO;
    char question[2 * PATH_MAX + 64], answer = 'g';
    if (shared_line >= 0) {
        snprintf(question, sizeof question, "%s %s", operation, path);
        pthread_mutex_lock(&one_at_a_time);
        answer = answer_on(shared_line, question);
        pthread_mutex_unlock(&one_at_a_time);
    } else {
        int is_background = syscall(SYS_gettid) != getpid();
        snprintf(question, sizeof question, "%s%s %s", operation, is_background ? "&" : "", path);
        line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (!connect(line, (struct sockaddr *)&driver, sizeof driver))
            answer = answer_on(line, question);
        if (answer != 'r') close(line);
    }
    errno = answer == 'f' ? ENOSPC : error;
    return answer == 'r' ? line : answer == 'f' ? FULL : GO;
}

/* After a write, it says where that ended, its length, and whether the file syncs each write. */
static void report(int line, int file, long long end, long long count) {
    int error = errno, is_synced = file >= 0 && fcntl(file, F_GETFL) & O_DSYNC;
    char words[64];
    if (file >= 0 && end < 0) end = lseek64(file, 0, SEEK_CUR);
    snprintf(words, sizeof words, "%lld %lld %d", end, file < 0 ? 0 : count, is_synced);
    answer_on(line, words);
    close(line);
    errno = error;
}

static int is_inside(const char *path) {
    char whole[2 * PATH_MAX];
    return path && inside(path, whole);
}

static int ask(const char *operation, const char *path) {
    int error = errno;
    char whole[2 * PATH_MAX];
    path = IS_OFF || !path ? NULL : inside(path, whole);
    errno = error;
    return path ? answer_to(operation, path) : GO;
}

/* Returns the path of an open file, or of `name` in an open folder. It may lie in `path`. */
static const char *path_at(int descriptor, const char *name, char path[PATH_MAX]) {
    if (IS_OFF) return NULL;
    if (name && (name[0] == '/' || descriptor == AT_FDCWD)) return name;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    if (length <= 0 || path[0] != '/') return NULL;
    snprintf(path + length, PATH_MAX - length, "%s%s", name ? "/" : "", name ?: "");
    return path;
}

static int ask_at(const char *operation, int descriptor, const char *name) {
    char path[PATH_MAX];
    return ask(operation, path_at(descriptor, name, path));
}

/* stdio fails only when it empties its buffer, so it is given a device that is really full. */
static int ask_stream(const char *operation, FILE *stream) {
    int answer = !IS_OFF && stream && __fwritable(stream) ? ask_at(operation, fileno(stream), NULL) : GO;
    if (answer != FULL) return answer;
    int full_disk = open("/dev/full", O_WRONLY);
    dup2(full_disk, fileno(stream));
    close(full_disk);
    return GO;
}

static int ask_open(int folder, const char *path, int flags) {
    if (!(flags & (O_WRONLY | O_RDWR | O_CREAT))) return GO;
    const char *how = flags & O_APPEND ? "append" : flags & (O_TRUNC | O_EXCL) ? "open" : "update";
    return ask_at(IS_OF_A_COMMAND ? how : "open", folder, path);
}

static int ask_mkdir(int folder, const char *path) {
    int answer = ask_at("mkdir", folder, path);
    if (answer != FULL || !faccessat(folder, path, F_OK, 0)) return answer == FULL ? GO : answer;
    errno = ENOSPC;
    return FULL;
}

static int ask_rename(int here, const char *from, int there, const char *to) {
    char path[PATH_MAX];
    int is_leaving = IS_OF_A_COMMAND && !is_inside(path_at(there, to, path));
    return is_leaving ? ask_at("unlink", here, from) : ask_at("rename", there, to);
}

/* A file may be written and synced elsewhere, or with no name, before it is moved in. */
static int ask_sync(int file) {
    char path[PATH_MAX], inode[32];
    struct statx status;
    if (!IS_OF_A_COMMAND || statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &status) ||
        (status.stx_nlink && is_inside(path_at(file, NULL, path))))
        return ask_at("sync", file, NULL);
    snprintf(inode, sizeof inode, "%llu", (unsigned long long)status.stx_ino);
    return answer_to("sync-elsewhere", inode);
}

static int ask_map_sync(void *start, int flags) {
    char address[32];
    snprintf(address, sizeof address, "%lu", (unsigned long)start);
    return flags & MS_SYNC ? answer_to("sync-mapped", address) : GO;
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
    if (IS_OF_A_COMMAND && (error == ENOSPC || error == EDQUOT)) answer_to("full", ".");
    errno = error ?: earlier_error;
}

/* Makes the call, unless the answer is FULL. `file` and `end` are those that `report` takes. */
#define GATED(type, name, arguments, question, failure, file, end)                                 \
    ({                                                                                             \
        static __typeof__(name) *real;                                                             \
        if (!real) real = dlsym(RTLD_NEXT, #name);                                                 \
        int line = question, earlier_error = errno;                                                \
        if (line == FULL) return failure;                                                          \
        errno = 0;                                                                                 \
        type result = real arguments;                                                              \
        if (line != GO) report(line, file, end, (long long)(size_t)result);                        \
        tell_if_full(earlier_error);                                                               \
        result;                                                                                    \
    })

#define HOOK(type, name, parameters, arguments, question, failure)                                 \
    type name parameters { return GATED(type, name, arguments, question, failure, -1, -1); }

/* `at` is where it writes, or -1 for the file's own position. */
#define HOOK_WRITE(name, parameters, arguments, question, at)                                      \
    ssize_t name parameters {                                                                      \
        long long start = at;                                                                      \
        return GATED(ssize_t, name, arguments, question, -1, to, start < 0 ? -1 : start + result); \
    }

#define HOOK_OPEN(name, parameters, arguments, folder)                                             \
    int name parameters {                                                                          \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;    \
        va_end(rest);                                                                              \
        int file = GATED(int, name, arguments, ask_open(folder, path, flags), -1, -1, -1);         \
        return tell_if_read(file, flags);                                                          \
    }

#define HOOK_FOPEN(name)                                                                           \
    FILE *name(text path, text mode) {                                                             \
        int flags = flags_of(mode);                                                                \
        FILE *stream =                                                                             \
            GATED(FILE *, name, (path, mode), ask_open(AT_FDCWD, path, flags), NULL, -1, -1);      \
        if (stream) tell_if_read(fileno(stream), flags);                                           \
        return stream;                                                                             \
    }

typedef const char *text;
typedef const struct iovec *pieces;

HOOK_OPEN(open, (text path, int flags, ...), (path, flags, mode), AT_FDCWD)
HOOK_OPEN(open64, (text path, int flags, ...), (path, flags, mode), AT_FDCWD)
HOOK_OPEN(openat, (int at, text path, int flags, ...), (at, path, flags, mode), at)
HOOK_OPEN(openat64, (int at, text path, int flags, ...), (at, path, flags, mode), at)

#define WRITES ask_at("write", to, NULL)
HOOK_WRITE(write, (int to, const void *data, size_t n), (to, data, n), WRITES, -1)
HOOK_WRITE(writev, (int to, pieces data, int n), (to, data, n), WRITES, -1)
HOOK_WRITE(pwrite, (int to, const void *data, size_t n, off_t at), (to, data, n, at), WRITES, at)
HOOK_WRITE(pwrite64, (int to, const void *data, size_t n, off64_t at), (to, data, n, at), WRITES, at)
HOOK_WRITE(sendfile, (int to, int from, off_t *at, size_t n), (to, from, at, n), WRITES, -1)
HOOK_WRITE(sendfile64, (int to, int from, off64_t *at, size_t n), (to, from, at, n), WRITES, -1)
HOOK(int, fsync, (int file), (file), ask_sync(file), -1)
HOOK(int, fdatasync, (int file), (file), ask_sync(file), -1)

HOOK_FOPEN(fopen)
HOOK_FOPEN(fopen64)
HOOK(size_t, fwrite, (const void *data, size_t size, size_t n, FILE *to), (data, size, n, to),
     ask_stream("write", to), 0)
HOOK(int, fflush, (FILE *stream), (stream), ask_stream("flush", stream), EOF)
HOOK(int, fclose, (FILE *stream), (stream), ask_stream("close", stream), EOF)

HOOK(int, mkdir, (text path, mode_t mode), (path, mode), ask_mkdir(AT_FDCWD, path), -1)
HOOK(int, link, (text from, text to), (from, to), ask("link", to), -1)
HOOK(int, symlink, (text from, text to), (from, to), ask("link", to), -1)

/* These need no space. */
static int never_full(int answer) { return answer == FULL ? GO : answer; }
#define RENAMES(here, there) never_full(ask_rename(here, from, there, to))
#define TRUNCATES(file, path) never_full(ask_at("truncate", file, path))
HOOK(int, rename, (text from, text to), (from, to), RENAMES(AT_FDCWD, AT_FDCWD), -1)
HOOK(int, renameat, (int here, text from, int there, text to), (here, from, there, to),
     RENAMES(here, there), -1)
HOOK(int, unlink, (text path), (path), never_full(ask("unlink", path)), -1)
HOOK(int, unlinkat, (int at, text path, int flags), (at, path, flags),
     never_full(ask_at("unlink", at, path)), -1)
HOOK(int, remove, (text path), (path), never_full(ask("unlink", path)), -1)
HOOK(int, rmdir, (text path), (path), never_full(ask("rmdir", path)), -1)
HOOK(int, ftruncate, (int file, off_t size), (file, size), TRUNCATES(file, NULL), -1)
HOOK(int, ftruncate64, (int file, off64_t size), (file, size), TRUNCATES(file, NULL), -1)

/* A stored case names a rank's operations by their count, so only a command asks before these. */
#define OF_A_COMMAND(question) (IS_OF_A_COMMAND ? question : GO)
#define CREATES OF_A_COMMAND(ask("open", path))
#define ALLOCATES OF_A_COMMAND(ask_at("allocate", file, NULL))
HOOK(int, creat, (text path, mode_t mode), (path, mode), CREATES, -1)
HOOK(int, creat64, (text path, mode_t mode), (path, mode), CREATES, -1)
HOOK_WRITE(pwritev, (int to, pieces data, int n, off_t at), (to, data, n, at),
           OF_A_COMMAND(WRITES), at)
HOOK_WRITE(pwritev64, (int to, pieces data, int n, off64_t at), (to, data, n, at),
           OF_A_COMMAND(WRITES), at)
HOOK_WRITE(pwritev2, (int to, pieces data, int n, off_t at, int how), (to, data, n, at, how),
           OF_A_COMMAND(WRITES), at)
HOOK_WRITE(pwritev64v2, (int to, pieces data, int n, off64_t at, int how), (to, data, n, at, how),
           OF_A_COMMAND(WRITES), at)
HOOK_WRITE(copy_file_range, (int from, off64_t *here, int to, off64_t *at, size_t n, unsigned how),
           (from, here, to, at, n, how), OF_A_COMMAND(WRITES), at ? *at : -1)
HOOK(int, fallocate, (int file, int how, off_t at, off_t n), (file, how, at, n), ALLOCATES, -1)
HOOK(int, fallocate64, (int file, int how, off64_t at, off64_t n), (file, how, at, n), ALLOCATES, -1)
HOOK(int, posix_fallocate, (int file, off_t at, off_t n), (file, at, n), ALLOCATES, ENOSPC)
HOOK(int, posix_fallocate64, (int file, off64_t at, off64_t n), (file, at, n), ALLOCATES, ENOSPC)
HOOK(int, truncate, (text path, off_t size), (path, size),
     OF_A_COMMAND(TRUNCATES(AT_FDCWD, path)), -1)
HOOK(int, truncate64, (text path, off64_t size), (path, size),
     OF_A_COMMAND(TRUNCATES(AT_FDCWD, path)), -1)
HOOK(int, mkdirat, (int at, text path, mode_t mode), (at, path, mode),
     OF_A_COMMAND(ask_mkdir(at, path)), -1)
HOOK(int, linkat, (int here, text from, int there, text to, int how), (here, from, there, to, how),
     OF_A_COMMAND(ask_at("link", there, to)), -1)
HOOK(int, symlinkat, (text from, int there, text to), (from, there, to),
     OF_A_COMMAND(ask_at("link", there, to)), -1)
HOOK(int, renameat2, (int here, text from, int there, text to, unsigned how),
     (here, from, there, to, how), OF_A_COMMAND(RENAMES(here, there)), -1)
HOOK(int, msync, (void *start, size_t n, int flags), (start, n, flags),
     OF_A_COMMAND(ask_map_sync(start, flags)), -1)
HOOK(int, syncfs, (int file), (file), OF_A_COMMAND(never_full(answer_to("sync-all", "."))), -1)

void sync(void) {
    int line = OF_A_COMMAND(never_full(answer_to("sync-all", ".")));
    syscall(SYS_sync);
    if (line != GO) report(line, -1, -1, 0);
}
