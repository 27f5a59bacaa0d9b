/** Usage: Shop MILLISECONDS */
public class Shop {
    static long total;

    static long addUp(int[] prices) {
        long sum = 0;
        for (int price : prices) sum = sum * 31 + price;
        return sum;
    }

    static void checkOut(int[] prices) {
        for (int round = 0; round < 10; round++) total += addUp(prices);
    }

    static void nap() throws InterruptedException {
        Thread.sleep(1);
    }

    static void serve(int[] prices) throws InterruptedException {
        for (int round = 0; round < 1000; round++) checkOut(prices);
        nap();
    }

    public static void main(String[] arguments) throws InterruptedException {
        int[] prices = new int[500];
        long until = System.currentTimeMillis() + Long.parseLong(arguments[0]);
        serve(prices);
        System.out.println("ready " + System.getProperty("own"));
        while (System.currentTimeMillis() < until) serve(prices);
    }
}
