// A .NET program to record, on the CPU and as it allocates.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

static class Cart
{
    static int[] prices;

    [MethodImpl(MethodImplOptions.NoOptimization | MethodImplOptions.NoInlining)]
    static void Fill()
    {
        prices = new int[10000];
        for (int at = 0; at < 400000; at++) prices[at % prices.Length] += at;
    }

    static void Main()
    {
        Console.WriteLine("ready");
        for (;; Thread.Sleep(30)) Fill();
    }
}
