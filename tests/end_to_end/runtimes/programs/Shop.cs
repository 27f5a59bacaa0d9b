// Usage: Shop MILLISECONDS, or Shop heap
using System;
using System.Runtime.CompilerServices;
using System.Threading;

static class Shop
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long AddUp(int[] prices)
    {
        long sum = 0;
        foreach (int price in prices) sum = sum * 31 + price; // adds
        return sum;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long CheckOut(int[] prices) => AddUp(prices) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Print(double price) => price.ToString("F40").Length;

    // Optimized, it would jump to Sleep and leave no frame.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static void Nap() => Thread.Sleep(1);

    static object receipt;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Discard() => receipt = new byte[3976];

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long[] Keep() => new long[497];

    // 400 MB that die young, and then 40 MB that live on.
    static void Allocate()
    {
        Thread.Sleep(1000);
        for (int round = 0; round < 100000; round++) Discard();
        var kept = new long[10000][];
        for (int round = 0; round < kept.Length; round++) kept[round] = Keep();
        GC.Collect();
        GC.KeepAlive(kept);
    }

    static void Main(string[] arguments)
    {
        if (arguments[0] == "heap")
        {
            Allocate();
            return;
        }
        var prices = new int[5000];
        long until = Environment.TickCount64 + long.Parse(arguments[0]);
        Print(0.1);
        Console.WriteLine("ready");
        while (Environment.TickCount64 < until)
        {
            for (int round = 0; round < 1000; round++) Print(CheckOut(prices) / 3.0); // checks out
            Nap();
        }
    }
}
