/** Ends while one of its threads sleeps. */
public class Quitter extends Thread {
    static void doze() throws InterruptedException {
        Thread.sleep(60_000);
    }

    public void run() {
        try {
            doze();
        } catch (InterruptedException unused) {
            return;
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        new Quitter().start();
        Thread.sleep(300);
        Runtime.getRuntime().halt(0);
    }
}
