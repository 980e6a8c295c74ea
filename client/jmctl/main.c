#include <stdio.h>
#include <string.h>

#include "client/jmctl/command.h"

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"query", "list the devices, with the types and tile shapes that each runs", query_command},
    {"submit", "run a matrix product (gemm) or an element-wise program (apply)", submit_command},
    {"run", "run an unchanged program, and send its large BLAS products to jm", run_command},
    {"start", "start a private daemon, which ends when idle", start_command},
    {"status", "show what each device and client is doing", status_command},
    {"rescan", "make the daemon look for devices again", rescan_command},
    {"selftest", "check every kernel of every device against a reference", selftest_command},
};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_help(FILE *stream) {
    fputs("Usage: jmctl COMMAND [ARGUMENTS]\n"
          "       jmctl --version\n\n"
          "Uses the matrix hardware that the jm daemon owns.\n\n",
          stream);
    for (int i = 0; i < COMMAND_COUNT; i++)
        fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\nExamples:\n"
          "  jmctl query\n"
          "  jmctl submit gemm a=A.npy b=B.npy -o d=D.npy\n"
          "  jmd -- jmctl submit gemm --random 512x512:512x512 --check    with a private daemon\n\n"
          "`jmctl COMMAND --help` says more. JM_SOCKET names the daemon's socket.\n"
          "Exit status: 0 done; 1 the job or its check failed; 2 bad arguments or input; 3 no daemon.\n",
          stream);
}

static int run(int argc, char **argv) {
    if (argc == 0) {
        print_help(stderr);
        return EXIT_BAD_INPUT;
    }
    if (strcmp(*argv, "--help") == 0 || strcmp(*argv, "-h") == 0) {
        print_help(stdout);
        return EXIT_DONE;
    }
    if (strcmp(*argv, "--version") == 0) {
        puts("jmctl " JM_RELEASE);
        return EXIT_DONE;
    }
    for (int i = 0; i < COMMAND_COUNT; i++)
        if (strcmp(*argv, commands[i].name) == 0)
            return commands[i].run(argc, argv);
    fprintf(stderr, "jmctl: there is no command '%s'; the commands are", *argv);
    for (int i = 0; i < COMMAND_COUNT; i++)
        fprintf(stderr, "%s %s", i ? "," : "", commands[i].name);
    fputc('\n', stderr);
    return EXIT_BAD_INPUT;
}

int main(int argc, char **argv) {
    int status = run(argc - 1, argv + 1);
    if (status == EXIT_DONE && (fflush(stdout) == EOF || ferror(stdout))) {
        fprintf(stderr, "jmctl: writing to standard output: %m\n");
        return EXIT_FAILED;
    }
    return status;
}
