package clients;

import static clients.App.END;
import static clients.App.expect;
import static clients.App.meet;
import static clients.App.untilEnd;

import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

public final class RedissonApp {
  private RedissonApp() {}

  public static void main(String[] arguments) {
    App.run(() -> use(arguments[0], arguments[1]));
  }

  private static void use(String url, String tenant) throws Exception {
    var config = new Config();
    config.useSingleServer().setAddress(url);
    var client = Redisson.create(config);
    var heard = new LinkedBlockingQueue<String>();
    var topic = client.getTopic("news");
    topic.addListener(String.class, (channel, message) -> heard.add(channel + " " + message));

    // Both tenants hold the lock at once.
    var lock = client.getLock("lock");
    expect(true, lock.tryLock(0, 10, TimeUnit.MINUTES));
    meet();

    // The lease outlasts the test, so only the message that the script of unlock() publishes can
    // end this wait.
    long anotherThread = -1;
    var waiter = lock.lockAsync(anotherThread).toCompletableFuture();
    while (client.getTopic("redisson_lock__channel:{lock}").countSubscribers() == 0) {
      Thread.sleep(10);
    }
    expect(false, waiter.isDone());
    lock.unlock();
    waiter.get(30, TimeUnit.SECONDS);
    lock.unlockAsync(anotherThread).get();

    expect(1L, topic.publish(tenant));
    client.getMap("map").put(tenant, "here");
    meet();

    // Redisson calls listeners on many threads, so the end could overtake a message.
    expect("news " + tenant, App.next(heard));
    topic.publish(END);
    expect(List.of(), untilEnd(heard));
    expect(List.of(tenant), List.copyOf(client.getMap("map").readAllKeySet()));
    client.getBucket("done", StringCodec.INSTANCE).set(tenant);
  }
}
