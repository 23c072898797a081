/* Makes supervised calls under a hail of one signal, whose handler lacks SA_RESTART, and prints how
 * many failed. The argument says where the signal comes from and who makes the calls. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile int caught, caught_in_round, failed, go;

/* On a busy machine signals can come faster than a tracer passes them on, and leave no time for
 * calls. So after a few, the signal stays blocked until the next round. */
static void count(int signal, siginfo_t *_, void *context) {
    caught++;
    if (++caught_in_round >= 4) sigaddset(&((ucontext_t *)context)->uc_sigmask, signal);
}

#define CHECK(call) ({ int result = (call); if (result < 0) { failed++; perror(#call); } result; })

static void handle(int signal) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = count, .sa_flags = SA_SIGINFO}, 0);
}

static void tick(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 700}, {0, 700}}, 0);
}

static void *work(void *unused) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    while (!go) usleep(1000);
    sigset_t none;
    sigemptyset(&none);
    while (caught < 60) {
        caught_in_round = 0;
        pthread_sigmask(SIG_SETMASK, &none, 0);
        CHECK(mkdir("a", 0700));
        CHECK(rename("a", "b"));
        close(CHECK(open("b/file", O_WRONLY | O_CREAT | O_EXCL, 0600)));
        close(CHECK(open("b/file", O_RDONLY)));
        CHECK(chmod("b/file", 0400));
        CHECK(unlink("b/file"));
        CHECK(rmdir("b"));
        CHECK(kill(getpid(), 0));
        int server = CHECK(socket(AF_UNIX, SOCK_STREAM, 0));
        int client = CHECK(socket(AF_UNIX, SOCK_STREAM, 0));
        CHECK(bind(server, (void *)&address, sizeof address));
        CHECK(listen(server, 1));
        CHECK(connect(client, (void *)&address, sizeof address));
        CHECK(unlink("socket"));
        close(server), close(client);
        if (failed > 5) break;
    }
    printf("%d failed\n", failed);
    exit(0);
}

/* From a child, until this process has ended. */
static void hail(int signal, int by_descriptor) {
    pid_t parent = getpid();
    if (fork()) return;
    close(1), close(2);
    int handle = syscall(SYS_pidfd_open, parent, 0);
    for (; getppid() == parent; usleep(700))
        if (!by_descriptor || syscall(SYS_pidfd_send_signal, handle, signal, 0, 0))
            kill(parent, signal);
    _exit(0);
}

int main(int _, char **arguments) {
    char *how = arguments[1];
    pthread_t thread;
    sigset_t all;
    sigfillset(&all);
    int early = !strcmp(how, "earlier-thread"), late = !strcmp(how, "later-thread");
    if (early) pthread_create(&thread, 0, work, 0);
    if (!strcmp(how, "kill")) handle(SIGTERM), hail(SIGTERM, 0);
    else if (!strcmp(how, "pidfd")) handle(SIGINT), hail(SIGINT, 1);
    else if (!strcmp(how, "real-time")) handle(SIGRTMIN + 10), hail(SIGRTMIN + 10, 0);
    else if (!strcmp(how, "posix-timer")) {
        timer_t timer;
        handle(SIGUSR1);
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer);
        timer_settime(timer, 0, &(struct itimerspec){{0, 700000}, {0, 700000}}, 0);
    } else if (!strcmp(how, "outside")) handle(SIGINT), puts("ready"), fflush(stdout);
    else {
        handle(SIGALRM);
        if (!strcmp(how, "fork") && fork()) return wait(0) < 0;
        tick();
    }
    if (late) pthread_create(&thread, 0, work, 0);
    go = 1;
    if (!early && !late) work(0);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    pause();
}
