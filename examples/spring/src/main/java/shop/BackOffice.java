package shop;

import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.scheduling.annotation.Async;
import org.springframework.stereotype.Service;

/** The shop's slow work: some of it cached, some of it done on another thread. */
@Service
class BackOffice {
  private final AtomicInteger quotes = new AtomicInteger();
  private final StringRedisTemplate redis;

  BackOffice(StringRedisTemplate redis) {
    this.redis = redis;
  }

  /** Numbered, so that a cached quote can be told from a new one. */
  @Cacheable("quotes")
  public String quote(String item) {
    return item + " #" + quotes.incrementAndGet();
  }

  @Async
  public void ship(String item) {
    redis.opsForList().rightPush("shipments", item);
  }
}
