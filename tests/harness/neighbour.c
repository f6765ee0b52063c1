// Another module, which does what modules may do behind the back of a command filter.
#include <stddef.h>
#include <stdlib.h>
#include <time.h>

typedef int Command(void *ctx, void **argv, int argc);

static void (*SetModuleAttribs)(void *, const char *, int, int);
static int (*CreateCommand)(void *, const char *, Command *, const char *, int, int, int);
static int (*ReplyWithSimpleString)(void *, const char *);
static const char *(*StringPtrLen)(void *, size_t *);
static void *(*CreateStringFromString)(void *, void *);
static void (*FreeString)(void *, void *);
static void (*Yield)(void *, int, const char *);
static unsigned long long (*CreateTimer)(void *, long long, void (*)(void *, void *), void *);
static void *(*Call)(void *, const char *, const char *, ...);
static void (*FreeCallReply)(void *);
static void *(*OpenKey)(void *, void *, int);
static int (*DeleteKey)(void *);
static void (*CloseKey)(void *);
static int (*ReplicateVerbatim)(void *);

static long long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

// NEIGHBOUR.YIELD <ms>: works for that long, while the server reads commands and puts them off.
static int yield(void *ctx, void **argv, int argc) {
  long long end = now_ms() + atoi(StringPtrLen(argv[argc - 1], NULL));
  while (now_ms() < end) Yield(ctx, 0, NULL);
  return ReplyWithSimpleString(ctx, "OK");
}

// NEIGHBOUR.WRITE <key>: changes nothing, and checks its arguments itself, as modules tend to.
static int write_key(void *ctx, void **argv, int argc) {
  (void)argv;
  return ReplyWithSimpleString(ctx, argc == 2 ? "OK" : "USAGE");
}

// NEIGHBOUR.DEL <key>: removes the key with no keyspace event.
static int del(void *ctx, void **argv, int argc) {
  const int for_writing = 2;
  void *key = OpenKey(ctx, argv[argc - 1], for_writing);
  DeleteKey(key);
  CloseKey(key);
  ReplicateVerbatim(ctx);
  return ReplyWithSimpleString(ctx, "OK");
}

static void run_script(void *ctx, void *source) {
  FreeCallReply(Call(ctx, "EVAL", "E!sc", source, "0"));
  FreeString(NULL, source);
}

// NEIGHBOUR.LATER <ms> <script>: runs the script from a timer.
static int later(void *ctx, void **argv, int argc) {
  void *source = CreateStringFromString(NULL, argv[argc - 1]);
  CreateTimer(ctx, atoi(StringPtrLen(argv[1], NULL)), run_script, source);
  return ReplyWithSimpleString(ctx, "OK");
}

int RedisModule_OnLoad(void *ctx) {
  int (*get_api)(const char *, void *) = *(void **)ctx;
#define IMPORT(name) get_api("RedisModule_" #name, &name)
  return IMPORT(SetModuleAttribs) || IMPORT(CreateCommand) || IMPORT(ReplyWithSimpleString) ||
         IMPORT(StringPtrLen) || IMPORT(CreateStringFromString) || IMPORT(FreeString) || IMPORT(Yield) ||
         IMPORT(CreateTimer) || IMPORT(Call) || IMPORT(FreeCallReply) || IMPORT(OpenKey) ||
         IMPORT(DeleteKey) || IMPORT(CloseKey) || IMPORT(ReplicateVerbatim) ||
         (SetModuleAttribs(ctx, "neighbour", 1, 1), 0) ||
         CreateCommand(ctx, "neighbour.yield", yield, "", 0, 0, 0) ||
         CreateCommand(ctx, "neighbour.write", write_key, "write deny-oom", 1, 1, 1) ||
         CreateCommand(ctx, "neighbour.del", del, "write", 1, 1, 1) ||
         CreateCommand(ctx, "neighbour.later", later, "", 0, 0, 0);
}
