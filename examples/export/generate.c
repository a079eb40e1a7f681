/* Continues a text with a small language model, taking the likeliest token each time.
 *
 *     ./generate vocabulary.bin "The capital of France is" 40
 *
 * The model is `lm`, a decoder from ONNX Runtime's builder: see README.md. Its cache grows in
 * place. The library itself takes no heap; this program sizes its buffers with malloc. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lm.h"

enum { MAX_TOKENS = 512, MAX_WORDS = 1 << 18, IDS = 0, MASK = 1, LOGITS = LM_INPUTS };

static struct { unsigned char length; char bytes[255]; } words[MAX_WORDS];
static int word_count;

static void fail(const char *why) {
    fprintf(stderr, "generate: %s\n", why);
    exit(1);
}

static void *allocated(size_t bytes) {
    const size_t unit = LM_WORKSPACE_ALIGN;
    void *memory = aligned_alloc(unit, (bytes / unit + 1) * unit);
    if (!memory) fail("out of memory");
    return memory;
}

static void read_vocabulary(const char *path) {
    FILE *file = fopen(path, "rb");
    int length;
    if (!file) fail("cannot open the vocabulary");
    while (word_count < MAX_WORDS && (length = fgetc(file)) != EOF) {
        words[word_count].length = fread(words[word_count].bytes, 1, length, file);
        word_count++;
    }
    fclose(file);
}

/* The longest word that fits, each time. That is close to the model's own way to split a text. */
static int tokenise(const char *text, int64_t tokens[MAX_TOKENS]) {
    int count = 0;
    for (size_t longest; *text; text += longest, count++) {
        if (count == MAX_TOKENS) fail("the prompt is too long");
        longest = 0;
        for (int id = 0; id < word_count; id++)
            if (words[id].length > longest && !strncmp(text, words[id].bytes, words[id].length))
                longest = words[id].length, tokens[count] = id;
        if (!longest) fail("the vocabulary cannot spell the prompt");
    }
    return count;
}

static void measure(lm_sizes *sizes, int seen, int fresh) {
    sizes->dims[LM_DIM_PAST] = seen;
    sizes->dims[LM_DIM_FRESH] = fresh;
    sizes->dims[LM_DIM_TOTAL] = seen + fresh;
    sizes->cache_capacity = MAX_TOKENS;
    if (lm_measure(sizes) != LM_OK) fail("the sizes do not suit the model");
}

int main(int argc, char **argv) {
    static const int caches[LM_CACHES][3] = LM_CACHE_LIST;
    static int64_t tokens[MAX_TOKENS], mask[MAX_TOKENS];
    static lm_sizes sizes;
    const void *inputs[LM_INPUTS] = {[IDS] = tokens, [MASK] = mask};
    void *outputs[LM_OUTPUTS], *workspace = NULL;
    size_t room = 0;
    if (argc != 4) fail("give the vocabulary, a prompt and a number of tokens");
    read_vocabulary(argv[1]);
    int seen = 0, fresh = tokenise(argv[2], tokens);
    if (!fresh) fail("the prompt is empty");
    for (int i = 0; i < MAX_TOKENS; i++) mask[i] = 1;

    measure(&sizes, seen, fresh);
    float *logits = outputs[0] = allocated(sizes.bytes[LOGITS]);
    for (int i = 0; i < LM_CACHES; i++)
        inputs[caches[i][0]] = outputs[caches[i][1]] = allocated(sizes.bytes[caches[i][0]]);

    fputs(argv[2], stdout);
    for (int left = atoi(argv[3]); left > 0 && seen + fresh <= MAX_TOKENS; left--) {
        int result;
        measure(&sizes, seen, fresh);
        do {
            if (sizes.workspace_bytes > room) {
                free(workspace);
                workspace = allocated(room = sizes.workspace_bytes);
            }
            result = lm_run_sized(&sizes, inputs, outputs, NULL, workspace);
        } while (result == LM_ERROR_CAPACITY);
        if (result != LM_OK) fail("the run failed");

        const uint32_t choices = sizes.shapes[LOGITS][2];
        const float *last = logits + (size_t)(fresh - 1) * choices;
        uint32_t best = 0;
        for (uint32_t id = 1; id < choices; id++) best = last[id] > last[best] ? id : best;
        if (best < MAX_WORDS) fwrite(words[best].bytes, 1, words[best].length, stdout);
        fflush(stdout);
        seen += fresh, fresh = 1, tokens[0] = best;
    }
    putchar('\n');
    return 0;
}
