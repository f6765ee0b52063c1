package hook;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisChannelWriter;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.StatefulRedisConnectionImpl;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.protocol.PushHandler;
import io.lettuce.core.protocol.RedisCommand;
import io.lettuce.core.pubsub.PubSubEndpoint;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnectionImpl;
import java.time.Duration;
import java.util.Collection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettucePoolingClientConfiguration;

/**
 * One Lettuce pool for many tenants. Copy this package.
 *
 * <p>The hook sits where a connection takes a command, so templates, caches, pipelines,
 * transactions, scripts and subscriptions all pass it. It reads {@link Tenant#current}, so the
 * reactive API, which changes threads, cannot use it.
 */
public final class TenantConnectionFactory extends LettuceConnectionFactory {
  private final RedisURI uri;

  public TenantConnectionFactory(RedisURI uri) {
    super(createRedisConfiguration(uri), LettucePoolingClientConfiguration.defaultConfiguration());
    this.uri = uri;
  }

  @Override
  protected AbstractRedisClient createClient() {
    return new RedisClient(null, uri) {
      @Override
      protected <K, V> StatefulRedisConnectionImpl<K, V> newStatefulRedisConnection(
          RedisChannelWriter writer, PushHandler pushes, RedisCodec<K, V> codec, Duration timeout) {
        return new Connection<>(writer, pushes, codec, timeout);
      }

      @Override
      protected <K, V> StatefulRedisPubSubConnectionImpl<K, V> newStatefulRedisPubSubConnection(
          PubSubEndpoint<K, V> endpoint,
          RedisChannelWriter writer,
          RedisCodec<K, V> codec,
          Duration timeout) {
        return new Subscriber<>(endpoint, writer, codec, timeout);
      }
    };
  }

  private static final class Connection<K, V> extends StatefulRedisConnectionImpl<K, V> {
    Connection(
        RedisChannelWriter writer, PushHandler pushes, RedisCodec<K, V> codec, Duration timeout) {
      super(writer, pushes, codec, timeout);
    }

    @Override
    public <T> RedisCommand<K, V, T> dispatch(RedisCommand<K, V, T> command) {
      return super.dispatch(WrappedCommand.wrap(command, Tenant.current()));
    }

    @Override
    public Collection<RedisCommand<K, V, ?>> dispatch(
        Collection<? extends RedisCommand<K, V, ?>> commands) {
      return super.dispatch(WrappedCommand.wrapAll(commands, Tenant.current()));
    }
  }

  /**
   * Belongs to one tenant while it has subscriptions. After a reconnect, Lettuce renews them from a
   * thread that has no tenant.
   */
  private static final class Subscriber<K, V> extends StatefulRedisPubSubConnectionImpl<K, V> {
    private final PubSubEndpoint<K, V> endpoint;
    private Tenant owner;

    Subscriber(
        PubSubEndpoint<K, V> endpoint,
        RedisChannelWriter writer,
        RedisCodec<K, V> codec,
        Duration timeout) {
      super(endpoint, writer, codec, timeout);
      this.endpoint = endpoint;
    }

    private synchronized Tenant owner() {
      Tenant caller = Tenant.current();
      if (!endpoint.isSubscribed() && !endpoint.hasShardChannelSubscriptions()) {
        owner = caller;
      } else if (caller != null && !caller.equals(owner)) {
        throw new IllegalStateException(
            "this subscription is another tenant's; give each tenant its own listener container");
      }
      return owner;
    }

    @Override
    public <T> RedisCommand<K, V, T> dispatch(RedisCommand<K, V, T> command) {
      return super.dispatch(WrappedCommand.wrap(command, owner()));
    }

    @Override
    public Collection<RedisCommand<K, V, ?>> dispatch(
        Collection<? extends RedisCommand<K, V, ?>> commands) {
      return super.dispatch(WrappedCommand.wrapAll(commands, owner()));
    }
  }
}
