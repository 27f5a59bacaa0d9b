/** Usage: Shop MILLISECONDS */
public class Shop {
    static long total;

    static long addUp(int[] prices) {
        long sum = 0;
        for (int price : prices) sum = sum * 31 + price; // adds
        return sum;
    }

    static long withTax(int[] prices) {
        long tax = 7;
        return addUp(prices) + tax; // calls addUp
    }

    static void checkOut(int[] prices) {
        for (int round = 0; round < 10; round++) {
            total += withTax(prices); // calls withTax
        }
    }

    static void nap() throws InterruptedException {
        Thread.sleep(1);
    }

    static void serve(int[] prices) throws InterruptedException {
        for (int round = 0; round < 200; round++) checkOut(prices);
        nap();
    }

    public static void main(String[] arguments) throws InterruptedException {
        int[] prices = new int[2000];
        for (int round = 0; round < 5; round++) serve(prices);
        System.out.println("ready");
        long until = System.currentTimeMillis() + Long.parseLong(arguments[0]);
        while (System.currentTimeMillis() < until) serve(prices);
    }
}
