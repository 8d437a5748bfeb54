import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;

/** Runs Debezium with the settings on stdin until it has seen some number of changes, and prints
 * the seconds since the first. Asked for none, it stores its position and ends. */
public class CountChanges {
    static long seen, started;

    public static void main(String[] arguments) throws Exception {
        long wanted = Long.parseLong(arguments[0]);
        var settings = new Properties();
        settings.load(System.in);
        var done = new CountDownLatch(1);
        var engine = DebeziumEngine.create(Connect.class).using(settings)
            .using((success, message, error) -> {
                if (!success) {
                    System.err.println(message);
                    Runtime.getRuntime().halt(1);
                }
            })
            .notifying((events, committer) -> {
                for (var event : events) {
                    String topic = event.value().topic();
                    if (topic.startsWith("bench.") && seen++ == 0) started = System.nanoTime();
                    if (wanted == 0) committer.markProcessed(event);
                    if (wanted == 0 && topic.contains("heartbeat")) done.countDown();
                }
                committer.markBatchFinished();
                if (wanted > 0 && seen >= wanted) done.countDown();
            }).build();
        Executors.newSingleThreadExecutor().execute(engine);
        done.await();
        System.out.println((System.nanoTime() - started) / 1e9);
        if (wanted == 0) {
            Thread.sleep(2000);
            engine.close();
        }
        Runtime.getRuntime().halt(0);
    }
}
