/* Starts COUNT processes, one after the other, as cheaply as the kernel can. Each executes this
 * program again, with no argument, and exits.
 *
 *   cc -O2 -static -o flood flood.c && ./flood COUNT
 */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char *again[] = {arguments[0], NULL}, *environment[] = {NULL};
    for (long left = count > 1 ? atol(arguments[1]) : 0; left > 0; left--) {
        int status;
        pid_t child = vfork();
        if (child == 0) {
            execve(again[0], again, environment);
            _exit(127);
        }
        if (child < 0 || waitpid(child, &status, 0) != child || status != 0) return 1;
    }
    return 0;
}
