package clients;

import static clients.App.expect;
import static clients.App.meet;
import static clients.App.next;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import org.springframework.context.ApplicationListener;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.session.FindByIndexNameSessionRepository;
import org.springframework.session.Session;
import org.springframework.session.data.redis.RedisIndexedSessionRepository;
import org.springframework.session.data.redis.config.annotation.web.http.EnableRedisIndexedHttpSession;
import org.springframework.session.events.AbstractSessionEvent;

/**
 * Spring Session turns key events on by itself, with CONFIG SET, and learns of a session's end from
 * them.
 */
@EnableRedisIndexedHttpSession
public class SpringSessionApp {
  SpringSessionApp() {}

  public static void main(String[] arguments) {
    App.run(() -> use(arguments[0], arguments[1]));
  }

  private static void use(String url, String tenant) throws Exception {
    var factory = SpringDataApp.connect(url);
    var heard = new LinkedBlockingQueue<String>();
    var context = new AnnotationConfigApplicationContext();
    context.registerBean(RedisConnectionFactory.class, () -> factory);
    context.register(SpringSessionApp.class);
    context.addApplicationListener(
        (ApplicationListener<?>)
            event -> {
              if (event instanceof AbstractSessionEvent ours) {
                heard.add(
                    event.getClass().getSimpleName()
                        + " "
                        + ours.getSession().getAttribute("owner"));
              }
            });
    context.refresh();
    meet();

    live(context.getBean(RedisIndexedSessionRepository.class), tenant, heard);
    meet();
    expect(List.of(), List.copyOf(heard));
    new StringRedisTemplate(factory).opsForValue().set("done", tenant);
  }

  private static <S extends Session> void live(
      FindByIndexNameSessionRepository<S> sessions,
      String tenant,
      LinkedBlockingQueue<String> heard)
      throws Exception {
    S deleted = sessions.createSession();
    S expiring = sessions.createSession();
    for (S session : List.of(deleted, expiring)) {
      session.setAttribute("owner", tenant);
      session.setAttribute(FindByIndexNameSessionRepository.PRINCIPAL_NAME_INDEX_NAME, "ann");
      sessions.save(session);
      expect("SessionCreatedEvent " + tenant, next(heard));
    }
    meet();
    expect(Set.of(deleted.getId(), expiring.getId()), sessions.findByPrincipalName("ann").keySet());

    sessions.deleteById(deleted.getId());
    expect("SessionDeletedEvent " + tenant, next(heard));
    expiring.setMaxInactiveInterval(Duration.ofSeconds(1));
    sessions.save(expiring);
    expect("SessionExpiredEvent " + tenant, next(heard));
    expect(Set.of(), sessions.findByPrincipalName("ann").keySet());
  }
}
