package hook;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisChannelWriter;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.StatefulRedisConnectionImpl;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.protocol.PushHandler;
import io.lettuce.core.protocol.RedisCommand;
import io.lettuce.core.pubsub.PubSubEndpoint;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnectionImpl;
import java.time.Duration;
import java.util.Collection;
import java.util.concurrent.CompletionStage;
import org.springframework.data.redis.connection.lettuce.LettuceConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionProvider;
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

  /** Keeps subscribers out of the pool, where the next tenant could hear their last messages. */
  @Override
  protected LettuceConnection doCreateLettuceConnection(
      StatefulRedisConnection<byte[], byte[]> shared,
      LettuceConnectionProvider pool,
      long timeout,
      int database) {
    var unpooled = doCreateConnectionProvider(getRequiredNativeClient(), ByteArrayCodec.INSTANCE);
    var provider =
        new LettuceConnectionProvider() {
          @Override
          public <T extends StatefulConnection<?, ?>> T getConnection(Class<T> type) {
            return providerOf(type).getConnection(type);
          }

          @Override
          public <T extends StatefulConnection<?, ?>> CompletionStage<T> getConnectionAsync(
              Class<T> type) {
            return providerOf(type).getConnectionAsync(type);
          }

          @Override
          public void release(StatefulConnection<?, ?> connection) {
            providerOf(connection.getClass()).release(connection);
          }

          private LettuceConnectionProvider providerOf(Class<?> type) {
            return StatefulRedisPubSubConnection.class.isAssignableFrom(type) ? unpooled : pool;
          }
        };
    return super.doCreateLettuceConnection(shared, provider, timeout, database);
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
   * Belongs to the tenant that opened it. After a reconnect, Lettuce renews its subscriptions from
   * a thread that has no tenant.
   */
  private static final class Subscriber<K, V> extends StatefulRedisPubSubConnectionImpl<K, V> {
    private final Tenant owner = Tenant.current();

    Subscriber(
        PubSubEndpoint<K, V> endpoint,
        RedisChannelWriter writer,
        RedisCodec<K, V> codec,
        Duration timeout) {
      super(endpoint, writer, codec, timeout);
    }

    private Tenant owner() {
      Tenant caller = Tenant.current();
      if (caller != null && !caller.equals(owner)) {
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
