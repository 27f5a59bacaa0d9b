// Usage: Shop MILLISECONDS
using System;
using System.Runtime.CompilerServices;
using System.Threading;

static class Shop
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long AddUp(int[] prices)
    {
        long sum = 0;
        foreach (int price in prices) sum = sum * 31 + price;
        return sum;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long CheckOut(int[] prices) => AddUp(prices) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Print(double price) => price.ToString("F40").Length;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Nap() => Thread.Sleep(1);

    static void Main(string[] arguments)
    {
        var prices = new int[5000];
        long until = Environment.TickCount64 + long.Parse(arguments[0]);
        Print(0.1);
        Console.WriteLine("ready");
        while (Environment.TickCount64 < until)
        {
            for (int round = 0; round < 1000; round++) Print(CheckOut(prices) / 3.0);
            Nap();
        }
    }
}
