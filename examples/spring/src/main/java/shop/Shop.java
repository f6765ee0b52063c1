package shop;

import java.util.List;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RestController;

/** Written as for a private Redis: no key, script or serializer here knows of tenants. */
@RestController
class Shop {
  private static final RedisScript<Long> DEDUCT =
      RedisScript.of(
          """
          if tonumber(redis.call('GET', KEYS[1]) or 0) < 1 then return -1 end
          return redis.call('DECR', KEYS[1])
          """,
          Long.class);

  private final StringRedisTemplate redis;
  private final BackOffice office;

  Shop(StringRedisTemplate redis, BackOffice office) {
    this.redis = redis;
    this.office = office;
  }

  @PostMapping("/days/{day}/users/{user}")
  void visit(@PathVariable String day, @PathVariable long user) {
    redis.opsForValue().setBit("dau:" + day, user, true);
  }

  @GetMapping("/days/{day}/users")
  Long activeUsers(@PathVariable String day) {
    byte[] key = redis.getStringSerializer().serialize("dau:" + day);
    return redis.execute(
        (RedisCallback<Long>) connection -> connection.stringCommands().bitCount(key));
  }

  @GetMapping("/quotes/{item}")
  String quote(@PathVariable String item) {
    return office.quote(item);
  }

  @PutMapping("/stock/{item}/{count}")
  void restock(@PathVariable String item, @PathVariable long count) {
    redis.opsForValue().set("stock:" + item, Long.toString(count));
  }

  /** Replies what is left, or -1 if the item was sold out. */
  @PostMapping("/orders/{item}")
  long order(@PathVariable String item) {
    long left = redis.execute(DEDUCT, List.of("stock:" + item));
    if (left >= 0) {
      office.ship(item);
    }
    return left;
  }

  @GetMapping("/shipments")
  Long shipments() {
    return redis.opsForList().size("shipments");
  }
}
