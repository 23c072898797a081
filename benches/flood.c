/* Executes PROGRAM in COUNT processes, one after the other, as cheaply as the kernel can.
 *
 *   cc -O2 -o flood flood.c && ./flood COUNT PROGRAM
 */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char *environment[] = {NULL};
    if (count < 3) return 2;
    for (long left = atol(arguments[1]); left > 0; left--) {
        int status;
        pid_t child = vfork();
        if (child == 0) {
            execve(arguments[2], arguments + 2, environment);
            _exit(127);
        }
        if (child < 0 || waitpid(child, &status, 0) != child || status != 0) return 1;
    }
    return 0;
}
