import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * Usage: Churn MILLISECONDS
 *
 * Loads, compiles and drops classes that differ only in their names. Those that `left` runs are all
 * called LEFT, and those that `right` runs RITE.
 */
public class Churn extends ClassLoader {
    static String template;

    public static class Side0000000 implements Runnable {
        long sum;

        long mixSide0000000(long value) {
            return value * value % 1_000_003;
        }

        void addSide0000000() {
            for (int at = 0; at < 100; at++) sum += mixSide0000000(sum + at);
        }

        public void run() {
            for (int round = 0; round < 3000; round++) addSide0000000();
        }
    }

    static Runnable load(String side, int number) throws Exception {
        String text = template.replace("Side0000000", String.format("%s%07d", side, number));
        byte[] bytes = text.getBytes(StandardCharsets.ISO_8859_1);
        return (Runnable) new Churn().defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
    }

    static void left(Runnable task) {
        task.run();
    }

    static void right(Runnable task) {
        task.run();
    }

    public static void main(String[] arguments) throws Exception {
        template = new String(Files.readAllBytes(Paths.get("Churn$Side0000000.class")), StandardCharsets.ISO_8859_1);
        System.out.println("ready");
        long until = System.currentTimeMillis() + Long.parseLong(arguments[0]);
        for (int number = 1; System.currentTimeMillis() < until; number++) {
            left(load("LEFT", number));
            System.gc();
            right(load("RITE", number));
            System.gc();
        }
    }
}
