package shop;

import hook.Tenant;
import hook.TenantConnectionFactory;
import io.lettuce.core.RedisURI;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.core.task.TaskDecorator;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.scheduling.annotation.EnableAsync;

/** All that the shop does about tenants and load tests in Redis: four beans. */
@SpringBootApplication
@EnableAsync
@EnableCaching
public class Application {
  public static void main(String[] arguments) {
    SpringApplication.run(Application.class, arguments);
  }

  @Bean
  TenantConnectionFactory redisConnectionFactory(@Value("${spring.data.redis.url}") String url) {
    return new TenantConnectionFactory(RedisURI.create(url));
  }

  /** Trusts both headers, so a gateway must set them, and drop those that come from outside. */
  @Bean
  Filter tenantOfRequest() {
    return (request, response, chain) -> {
      var http = (HttpServletRequest) request;
      String id = http.getHeader("X-Tenant");
      if (id == null || id.isEmpty()) {
        ((HttpServletResponse) response).sendError(400, "send the header X-Tenant");
        return;
      }
      Tenant before = Tenant.swap(new Tenant(id, http.getHeader("X-Load-Test")));
      try {
        chain.doFilter(request, response);
      } finally {
        Tenant.swap(before);
      }
    };
  }

  /** Spring Boot gives this to the executor of {@code @Async}. */
  @Bean
  TaskDecorator tenantOfTask() {
    return Tenant::carry;
  }

  /** By default the cache is written later, from a thread that has no tenant. */
  @Bean
  RedisCacheManager cacheManager(TenantConnectionFactory factory) {
    return RedisCacheManager.builder(
            RedisCacheWriter.create(factory, writer -> writer.immediateWrites()))
        .build();
  }
}
