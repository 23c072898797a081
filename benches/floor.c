// The least that supervised calls can cost: a supervisor that suspends the keeper's file calls, and
// checks and keeps nothing. It makes each open and hands over the descriptor as the keeper does, and
// lets the kernel go on with every other call. It confines nothing, and is only for benchmarks.
//
// Usage: floor writes|reads COMMAND...   `reads` adds every open and stat, as without namespaces.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// Older headers lack SECCOMP_IOCTL_NOTIF_SET_FLAGS.
#define SET_FLAGS _IOW('!', 4, __u64)
#define SYNC_WAKE_UP 1
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define SUSPEND(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), RETURN(SECCOMP_RET_USER_NOTIF)
// Decides `call` by whether its argument has any of `bits`.
#define BY_FLAGS(call, index, bits, set, clear)                                                       \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 4), LOAD(args[index]),                         \
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, 1), RETURN(set), RETURN(clear)

static int listener;

static int install(int reads) {
    const unsigned allow = SECCOMP_RET_ALLOW, suspend = SECCOMP_RET_USER_NOTIF;
    struct sock_filter steps[] = {
        LOAD(nr),
        BY_FLAGS(openat, 2, reads ? O_DIRECTORY | O_PATH : O_ACCMODE | O_CREAT | O_TRUNC,
                 reads ? allow : suspend, reads ? suspend : allow),
        BY_FLAGS(newfstatat, 3, AT_EMPTY_PATH, allow, reads ? suspend : allow),
        BY_FLAGS(statx, 2, AT_EMPTY_PATH, allow, reads ? suspend : allow),
        SUSPEND(mkdirat), SUSPEND(symlinkat), SUSPEND(linkat), SUSPEND(unlinkat), SUSPEND(renameat),
        SUSPEND(renameat2), SUSPEND(fchmod), SUSPEND(fchmodat), SUSPEND(fchown), SUSPEND(fchownat),
        SUSPEND(utimensat), SUSPEND(fsetxattr),
#ifdef __x86_64__
        SUSPEND(mkdir), SUSPEND(symlink), SUSPEND(link), SUSPEND(unlink), SUSPEND(rmdir),
        SUSPEND(rename), SUSPEND(chmod), SUSPEND(chown),
#endif
        RETURN(allow),
    };
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
}

// Returns the caller's descriptor, or an errno below zero. Both stay on one core meanwhile.
static int hand_over(const struct seccomp_notif *call, int file) {
    static cpu_set_t ours, one;
    static pid_t last;
    static unsigned count;
    cpu_set_t theirs;
    if (!last) sched_getaffinity(0, sizeof ours, &ours);
    if (last != (pid_t)call->pid || ++count % 64 == 0) {
        sched_setaffinity(0, sizeof ours, &ours);
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        last = call->pid;
    }
    sched_getaffinity(call->pid, sizeof theirs, &theirs);
    sched_setaffinity(call->pid, sizeof one, &one);
    struct seccomp_notif_addfd add = {.id = call->id, .srcfd = file, .newfd_flags = call->data.args[2] & O_CLOEXEC};
    int number = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &add), error = errno;
    sched_setaffinity(call->pid, sizeof theirs, &theirs);
    close(file);
    return number < 0 ? -error : number;
}

static void open_for(const struct seccomp_notif *call, struct seccomp_notif_resp *reply) {
    char path[512] = "", whole[600];
    struct iovec here = {path, sizeof path - 1}, there = {(void *)call->data.args[1], sizeof path - 1};
    process_vm_readv(call->pid, &here, 1, &there, 1, 0);
    // These mean something else to each process.
    if (!*path || !strncmp(path, "/proc/", 6) || !strncmp(path, "/dev/", 5)) return;
    int base = call->data.args[0];
    if (*path == '/') strcpy(whole, path);
    else if (base == AT_FDCWD) sprintf(whole, "/proc/%u/cwd/%s", call->pid, path);
    else sprintf(whole, "/proc/%u/fd/%d/%s", call->pid, base, path);
    int file = open(whole, call->data.args[2], (mode_t)call->data.args[3]);
    int result = file < 0 ? -errno : hand_over(call, file);
    *reply = (struct seccomp_notif_resp){.id = call->id, .val = result < 0 ? 0 : result, .error = result < 0 ? result : 0};
}

// The filter holds for the thread that installs it, so this one's own calls pass.
static void *serve(void *installed) {
    pthread_barrier_wait(installed);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) continue;
        struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        if (call.data.nr == SYS_openat) open_for(&call, &reply);
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count < 3) return fputs("usage: floor writes|reads COMMAND...\n", stderr), 2;
    pthread_t thread;
    pthread_barrier_t installed;
    pthread_barrier_init(&installed, NULL, 2);
    pthread_create(&thread, NULL, serve, &installed);
    if ((listener = install(!strcmp(arguments[1], "reads"))) < 0) return perror("seccomp"), 125;
    ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
    pthread_barrier_wait(&installed);
    if (fork() == 0) return execvp(arguments[2], arguments + 2), perror(arguments[2]), 127;
    int status;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
