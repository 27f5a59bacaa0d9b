import java.util.ArrayList;
import java.util.List;

/** Works, and now and then collects a large heap. Prints the times that those pauses took. */
public class Garbage {
    static final List<int[]> kept = new ArrayList<>();
    static volatile long sink;

    static void work(long ms) {
        for (long until = System.nanoTime() + ms * 1_000_000; System.nanoTime() < until; ) sink++;
    }

    public static void main(String[] arguments) throws Exception {
        for (int at = 0; at < 3_000_000; at++) kept.add(new int[2]);
        System.gc();
        System.out.println("ready");
        System.in.read();
        long total = 0;
        long longest = 0;
        for (int round = 0; round < 4; round++) {
            work(100);
            long start = System.nanoTime();
            System.gc();
            long us = (System.nanoTime() - start) / 1000;
            total += us;
            longest = Math.max(longest, us);
        }
        System.out.println("total_us=" + total + "\nlongest_us=" + longest);
        work(100);
    }
}
