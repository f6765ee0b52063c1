// The least that a command filter can cost. Loaded bare, the filter does nothing. Loaded with a
// prefix, it adds that to the first argument of every command but AUTH, and checks nothing.
#include <stddef.h>
#include <string.h>

static void (*SetModuleAttribs)(void *, const char *, int, int);
static void *(*RegisterCommandFilter)(void *, void (*)(void *), int);
static void *(*CommandFilterArgGet)(void *, int);
static int (*CommandFilterArgReplace)(void *, int, void *);
static const char *(*StringPtrLen)(void *, size_t *);
static void *(*CreateString)(void *, const char *, size_t);

static char stored[2048];
static size_t prefix_len;

static void do_nothing(void *command) { (void)command; }

static void add_prefix(void *command) {
  void *key = CommandFilterArgGet(command, 1);
  if (!key || *StringPtrLen(CommandFilterArgGet(command, 0), NULL) == 'A') return;
  size_t len;
  const char *logical = StringPtrLen(key, &len);
  if (len > sizeof stored - prefix_len) return;
  memcpy(stored + prefix_len, logical, len);
  CommandFilterArgReplace(command, 1, CreateString(NULL, stored, prefix_len + len));
}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
  int (*get_api)(const char *, void *) = *(void **)ctx;
#define IMPORT(name) get_api("RedisModule_" #name, &name)
  if (IMPORT(SetModuleAttribs) || IMPORT(RegisterCommandFilter) || IMPORT(CommandFilterArgGet) ||
      IMPORT(CommandFilterArgReplace) || IMPORT(StringPtrLen) || IMPORT(CreateString))
    return 1;
  SetModuleAttribs(ctx, "floor", 1, 1);
  if (argc > 0) {
    const char *prefix = StringPtrLen(argv[0], &prefix_len);
    if (prefix_len > sizeof stored) return 1;
    memcpy(stored, prefix, prefix_len);
  }
  return !RegisterCommandFilter(ctx, argc > 0 ? add_prefix : do_nothing, 0);
}
