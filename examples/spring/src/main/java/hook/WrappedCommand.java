package hook;

import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.CommandWrapper;
import io.lettuce.core.protocol.RedisCommand;
import io.netty.buffer.ByteBuf;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.List;
import java.util.Set;

/**
 * A command inside its tenant's wrapper. Only the bytes change: Lettuce goes by a command's type to
 * read its reply, and to track transactions and subscriptions.
 */
final class WrappedCommand<K, V, T> extends CommandWrapper<K, V, T> {
  /** The server takes no wrapper before the login. */
  private static final Set<String> LOGIN = Set.of("AUTH", "HELLO");

  /** What pools send by themselves. Neither names a key. */
  private static final Set<String> UPKEEP = Set.of("PING", "SELECT");

  private final Tenant tenant;

  private WrappedCommand(RedisCommand<K, V, T> command, Tenant tenant) {
    super(command);
    this.tenant = tenant;
  }

  static <K, V, T> RedisCommand<K, V, T> wrap(RedisCommand<K, V, T> command, Tenant tenant) {
    String name = command.getType().toString();
    if (LOGIN.contains(name) || (tenant == null && UPKEEP.contains(name))) {
      return command;
    }
    if (tenant == null) {
      throw new IllegalStateException(name + " has no tenant; send it within Tenant.runAs");
    }
    return new WrappedCommand<>(command, tenant);
  }

  static <K, V> List<RedisCommand<K, V, ?>> wrapAll(
      Collection<? extends RedisCommand<K, V, ?>> commands, Tenant tenant) {
    return commands.stream().<RedisCommand<K, V, ?>>map(each -> wrap(each, tenant)).toList();
  }

  @Override
  public void encode(ByteBuf bytes) {
    var head = new CommandArgs<>(StringCodec.UTF8).addValues(tenant.wrapper());
    head.add(getType().getBytes());
    int count = head.count() + (getArgs() == null ? 0 : getArgs().count());
    bytes.writeCharSequence("*" + count + "\r\n", StandardCharsets.US_ASCII);
    head.encode(bytes);
    if (getArgs() != null) {
      getArgs().encode(bytes);
    }
  }
}
