package clients;

import static clients.App.END;
import static clients.App.expect;
import static clients.App.meet;
import static clients.App.untilEnd;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.data.redis.listener.PatternTopic;
import org.springframework.data.redis.listener.RedisMessageListenerContainer;

/** Spring Data Redis with Lettuce: a template, a cache and a listener container. */
public final class SpringDataApp {
  private SpringDataApp() {}

  public static void main(String[] arguments) {
    App.run(() -> use(arguments[0], arguments[1]));
  }

  static LettuceConnectionFactory connect(String url) {
    var factory =
        new LettuceConnectionFactory(LettuceConnectionFactory.createRedisConfiguration(url));
    factory.start();
    return factory;
  }

  private static void use(String url, String tenant) throws Exception {
    var factory = connect(url);
    var redis = new StringRedisTemplate(factory);
    var heard = new LinkedBlockingQueue<String>();
    var container = new RedisMessageListenerContainer();
    container.setConnectionFactory(factory);
    // On the connection's own thread, so that messages keep their order.
    container.setTaskExecutor(Runnable::run);
    container.addMessageListener(
        (message, pattern) -> heard.add(new String(message.getChannel()) + " " + message),
        new PatternTopic("news.*"));
    container.afterPropertiesSet();
    container.start();

    var cache = RedisCacheManager.create(factory).getCache("prices");
    expect(null, cache.putIfAbsent("phone", tenant));
    redis.opsForList().rightPush("queue", tenant);
    meet();

    expect(1L, redis.convertAndSend("news.eu", tenant));
    expect(tenant, cache.get("phone", String.class));
    expect(tenant, redis.opsForList().leftPop("queue", Duration.ofSeconds(1)));
    expect(
        1L,
        redis.execute(
            RedisScript.of("return redis.call('INCR', KEYS[1])", Long.class), List.of("n")));
    expect(Set.of("prices::phone", "n"), redis.keys("*"));
    expect(true, cache.invalidate());
    expect(Set.of("n"), redis.keys("*"));
    meet();

    redis.convertAndSend("news.eu", END);
    expect(List.of("news.eu " + tenant), untilEnd(heard));
    container.destroy();
    redis.opsForValue().set("done", tenant);
  }
}
