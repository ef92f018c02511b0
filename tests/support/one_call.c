// One call to the kernel, on a file that is mapped where its pointers expect it.
// usage: one_call FILE ADDRESS forward MODEL PASS | one_call FILE ADDRESS compact MODEL REQUEST PATH
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "forward.c"

static void *address(const char *word) { return (void *)strtoull(word, 0, 10); }

int main(int count, char **words) {
    if (count == 1) return PANEL;
    const int file = open(words[1], O_RDWR);
    void *start = address(words[2]);
    if (mmap(start, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) != start) return 1;
    const Model *model = address(words[4]);
    if (!strcmp(words[3], "compact")) {
        compact(model, address(words[5]), address(words[6]));
        return 0;
    }
    Pass *pass = address(words[5]);
    pass->workspace = calloc(workspace_floats(model, pass), sizeof(float));
    forward(model, pass);
    return 0;
}
