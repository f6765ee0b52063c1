package hook;

import java.util.List;

/**
 * Whom the current thread works for.
 *
 * @param run the load-test run that its commands go into, or null for production
 */
public record Tenant(String id, String run) {
  private static final ThreadLocal<Tenant> CURRENT = new ThreadLocal<>();

  public Tenant {
    if (id == null || id.isEmpty()) {
      throw new IllegalArgumentException("this request has no tenant");
    }
  }

  /** Null where there is none. */
  public static Tenant current() {
    return CURRENT.get();
  }

  /** Returns the tenant before, which the caller puts back in a {@code finally}. */
  public static Tenant swap(Tenant tenant) {
    Tenant before = CURRENT.get();
    CURRENT.set(tenant);
    return before;
  }

  /** A task that runs for this thread's tenant, on whichever thread. Use it as a TaskDecorator. */
  public static Runnable carry(Runnable task) {
    Tenant tenant = current();
    return () -> runAs(tenant, task);
  }

  public static void runAs(Tenant tenant, Runnable task) {
    Tenant before = swap(tenant);
    try {
      task.run();
    } finally {
      swap(before);
    }
  }

  List<String> wrapper() {
    return run == null ? List.of("NS.AS", id) : List.of("NS.SHADOW", "RUN", run, "NS.AS", id);
  }
}
