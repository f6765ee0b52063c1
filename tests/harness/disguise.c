// Loads the module as another build of the server would: one whose allocator aligns to 8 bytes, or an
// older release.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

typedef int GetApi(const char *, void *);

static GetApi *get_api;
static int release;

static void *alloc_askew(size_t size) { return (char *)malloc(size + 8) + 8; }
static void free_askew(void *block) { free((char *)block - 8); }
static int get_release(void) { return release; }

static int get_disguised(const char *name, void *slot) {
  if (!strcmp(name, "RedisModule_Alloc")) return *(void **)slot = alloc_askew, 0;
  if (!strcmp(name, "RedisModule_Free")) return *(void **)slot = free_askew, 0;
  if (release && !strcmp(name, "RedisModule_GetServerVersion")) return *(void **)slot = get_release, 0;
  return get_api(name, slot);
}

// Takes the module's path, and a release in hex or 0 for the real one.
int RedisModule_OnLoad(void *ctx, void **argv) {
  const char *(*text_of)(void *, size_t *);
  get_api = *(GetApi **)ctx;
  get_api("RedisModule_StringPtrLen", &text_of);
  release = strtol(text_of(argv[1], NULL), NULL, 16);
  int (*load)(void *, void **, int) = dlsym(dlopen(text_of(argv[0], NULL), RTLD_NOW), "RedisModule_OnLoad");
  *(GetApi **)ctx = get_disguised;
  return load(ctx, NULL, 0);
}
