package clients;

import static clients.App.END;
import static clients.App.expect;
import static clients.App.meet;
import static clients.App.next;
import static clients.App.untilEnd;

import java.net.URI;
import java.util.List;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.RedisClient;

public final class JedisApp {
  private JedisApp() {}

  public static void main(String[] arguments) {
    App.run(() -> use(RedisClient.create(URI.create(arguments[0])), arguments[1]));
  }

  private static void use(RedisClient client, String tenant) throws Exception {
    var heard = new LinkedBlockingQueue<String>();
    var listener =
        new JedisPubSub() {
          @Override
          public void onSubscribe(String channel, int count) {
            heard.add(channel + " " + count);
          }

          @Override
          public void onMessage(String channel, String message) {
            heard.add(channel + " " + message);
          }
        };
    var listening = new Thread(() -> client.subscribe(listener, "news"));
    listening.start();
    expect("news 1", next(heard));
    try (var pipeline = client.pipelined()) {
      pipeline.set("k", tenant);
      pipeline.rpush("queue", tenant);
    }
    meet();

    expect(1L, client.publish("news", tenant));
    expect(List.of("queue", tenant), client.blpop(1, "none", "queue"));
    try (var transaction = client.multi()) {
      transaction.incr("n");
      transaction.get("k");
      expect(List.of(1L, tenant), transaction.exec());
    }
    expect(tenant, client.evalsha(client.scriptLoad("return redis.call('GET', 'k')")));
    expect(Set.of("k", "n"), client.keys("*"));
    meet();

    client.publish("news", END);
    expect(List.of("news " + tenant), untilEnd(heard));
    listener.unsubscribe();
    listening.join();
    client.set("done", tenant);
  }
}
