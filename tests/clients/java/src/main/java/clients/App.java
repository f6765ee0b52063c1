package clients;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.TimeUnit;

/** What the programs share. Each takes a URL with credentials, and the tenant's name. */
public final class App {
  /** Published last, so that a listener knows that it has heard all. */
  static final String END = "end";

  private static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in));

  private App() {}

  public interface Body {
    void run() throws Exception;
  }

  /** Exits when the body ends, whatever threads a library has left running. */
  public static void run(Body body) {
    try {
      body.run();
    } catch (Exception | AssertionError failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  /** Waits until the other tenant's program has come as far. */
  static void meet() throws IOException {
    System.out.println("meet");
    INPUT.readLine();
  }

  public static void expect(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError("expected " + expected + ", got " + actual);
    }
  }

  public static <T> T next(BlockingQueue<T> heard) throws InterruptedException {
    return Objects.requireNonNull(heard.poll(30, TimeUnit.SECONDS), "heard nothing");
  }

  static List<String> untilEnd(BlockingQueue<String> heard) throws InterruptedException {
    var messages = new ArrayList<String>();
    for (String message = next(heard); !message.endsWith(END); message = next(heard)) {
      messages.add(message);
    }
    return messages;
  }
}
