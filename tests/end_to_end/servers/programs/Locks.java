import java.util.concurrent.locks.ReentrantLock;

public class Locks {
    static final Object ledger = new Object();
    static final ReentrantLock journal = new ReentrantLock(true);

    static void postEntry() throws InterruptedException {
        synchronized (ledger) {
            Thread.sleep(20);
        }
    }

    static void appendLine() throws InterruptedException {
        journal.lock();
        try {
            Thread.sleep(20);
        } finally {
            journal.unlock();
        }
    }

    static void work(boolean isEntry) {
        try {
            for (int i = 0; i < 6; i++) {
                if (isEntry) postEntry();
                else appendLine();
            }
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) {
        for (int i = 0; i < 10; i++) {
            boolean isEntry = i % 2 == 0;
            new Thread(() -> work(isEntry)).start();
        }
    }
}
