package hooks;

import static clients.App.expect;
import static clients.App.next;

import clients.App;
import hook.Tenant;
import hook.TenantConnectionFactory;
import io.lettuce.core.KillArgs;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.MessageListener;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.RedisOperations;
import org.springframework.data.redis.core.ScanOptions;
import org.springframework.data.redis.core.SessionCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.data.redis.listener.ChannelTopic;
import org.springframework.data.redis.listener.PatternTopic;
import org.springframework.data.redis.listener.RedisMessageListenerContainer;

/** Arguments: URL PORT [RUN]. PORT is the server's own, for an operator. */
public final class Spring {
  private final TenantConnectionFactory factory;
  private final StringRedisTemplate redis;

  private Spring(String url) {
    factory = new TenantConnectionFactory(RedisURI.create(url));
    factory.start();
    redis = new StringRedisTemplate(factory);
  }

  public static void main(String[] arguments) {
    String run = arguments.length > 2 ? arguments[2] : null;
    var tenants = List.of(new Tenant("a", run), new Tenant("b", run));
    App.run(
        () -> {
          var test = new Spring(arguments[0]);
          var work =
              tenants.stream()
                  .map(
                      tenant ->
                          CompletableFuture.runAsync(() -> Tenant.runAs(tenant, test::store)));
          work.toList().forEach(CompletableFuture::join);
          var operator = RedisClient.create("redis://127.0.0.1:" + arguments[1]).connect().sync();
          test.subscribe(tenants, () -> operator.clientKill(KillArgs.Builder.user("web")));
          // A pool would now give each the connection on which the other has subscribed.
          test.subscribe(tenants, () -> {});
          test.refuseNobody();
        });
  }

  private static String mine() {
    return "of-" + Tenant.current().id();
  }

  private List<Object> pipeline(Runnable commands) {
    return redis.executePipelined(
        new SessionCallback<>() {
          @Override
          public <K, V> Object execute(RedisOperations<K, V> unused) {
            commands.run();
            return null;
          }
        });
  }

  private List<Object> transaction(Runnable commands) {
    return redis.execute(
        new SessionCallback<>() {
          @Override
          public <K, V> List<Object> execute(RedisOperations<K, V> unused) {
            redis.watch("k");
            redis.multi();
            commands.run();
            return redis.exec();
          }
        });
  }

  private void store() {
    var values = redis.opsForValue();
    for (int round = 0; round < 20; round++) {
      values.set("k", mine());
      expect(mine(), values.get("k"));
    }
    expect(
        List.of(true, List.of(mine(), mine())),
        pipeline(
            () -> {
              values.set("l", mine());
              values.multiGet(List.of("k", "l"));
            }));
    expect(List.of(1L), transaction(() -> redis.opsForList().rightPush("q", mine())));
    expect(mine(), redis.opsForList().leftPop("q", Duration.ofSeconds(1)));
    var script = RedisScript.of("return KEYS[1] .. redis.call('GET', 'k')", String.class);
    expect("k" + mine(), redis.execute(script, List.of("k")));

    var writer = RedisCacheWriter.create(factory, options -> options.immediateWrites());
    var cache = RedisCacheManager.builder(writer).build().getCache("cache");
    cache.put("k", mine());
    expect(mine(), cache.get("k", String.class));
    cache.clear();

    try (var keys = redis.scan(ScanOptions.NONE)) {
      expect(Set.of("k", "l"), keys.stream().collect(Collectors.toSet()));
    }
    redis.execute(
        (RedisCallback<?>)
            connection -> {
              connection.serverCommands().flushDb();
              return null;
            });
    values.set("done", mine());
  }

  private record Listener(
      Tenant tenant, RedisMessageListenerContainer container, BlockingQueue<String> heard) {}

  private Listener listen(Tenant tenant) {
    var listener =
        new Listener(tenant, new RedisMessageListenerContainer(), new LinkedBlockingQueue<>());
    MessageListener note =
        (message, pattern) -> listener.heard.add(new String(message.getChannel()) + " " + message);
    listener.container.setConnectionFactory(factory);
    listener.container.addMessageListener(
        note, List.of(new ChannelTopic("news"), new PatternTopic("n*")));
    listener.container.afterPropertiesSet();
    Tenant.runAs(tenant, listener.container::start);
    return listener;
  }

  private void subscribe(List<Tenant> tenants, Runnable interruption) throws Exception {
    var listeners = tenants.stream().map(this::listen).toList();
    interruption.run();
    for (Tenant tenant : tenants) {
      Tenant.runAs(
          tenant,
          () -> {
            // The pattern is the last to be subscribed again.
            while (redis.convertAndSend("nudge", mine()) == 0) {
              Thread.yield();
            }
            expect(2L, redis.convertAndSend("news", mine()));
          });
    }
    for (Listener listener : listeners) {
      var heard = List.of(next(listener.heard), next(listener.heard), next(listener.heard));
      String mine = " of-" + listener.tenant.id();
      expect(
          List.of("news" + mine, "news" + mine, "nudge" + mine), heard.stream().sorted().toList());
      Runnable intrude =
          () ->
              listener.container.addMessageListener(
                  (message, pattern) -> {}, new ChannelTopic("of-nobody"));
      expectRefusal("another tenant's", () -> Tenant.runAs(new Tenant("c", null), intrude));
      listener.container.destroy();
    }
  }

  private void refuseNobody() {
    expectRefusal("no tenant", () -> new Tenant("", null));
    expectRefusal("no tenant", () -> redis.opsForValue().get("of-nobody"));
    expectRefusal("no tenant", () -> pipeline(() -> redis.opsForValue().get("of-nobody")));
    expectRefusal("no tenant", () -> transaction(() -> redis.opsForValue().get("of-nobody")));
    expectRefusal("no tenant", () -> redis.execute(RedisScript.of("return 1"), List.of()));
    expectRefusal(
        "no tenant",
        () -> factory.getConnection().subscribe((message, pattern) -> {}, "of-nobody".getBytes()));
  }

  private static void expectRefusal(String reason, Runnable attempt) {
    try {
      attempt.run();
    } catch (RuntimeException refusal) {
      if (NestedExceptionUtils.getMostSpecificCause(refusal).getMessage().contains(reason)) {
        return;
      }
      throw refusal;
    }
    throw new AssertionError("not refused for: " + reason);
  }
}
