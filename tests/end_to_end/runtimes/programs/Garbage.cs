// Works, and now and then collects a large heap. Prints the times that those pauses took.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Threading;

static class Garbage
{
    static readonly List<int[]> kept = [];
    static volatile object sink;

    static void Work(long ms)
    {
        for (var watch = Stopwatch.StartNew(); watch.ElapsedMilliseconds < ms;) sink = watch;
    }

    // Each pause holds it up.
    static void Spin()
    {
        while (true) sink = kept;
    }

    static void Main()
    {
        for (int at = 0; at < 3_000_000; at++) kept.Add(new int[2]);
        GC.Collect();
        new Thread(Spin) { IsBackground = true }.Start();
        Console.WriteLine("ready");
        Console.OpenStandardInput().ReadByte();
        long total = 0, longest = 0;
        for (int round = 0; round < 4; round++)
        {
            Work(100);
            TimeSpan before = GC.GetTotalPauseDuration();
            GC.Collect();
            long us = (long)(GC.GetTotalPauseDuration() - before).TotalMicroseconds;
            total += us;
            longest = Math.Max(longest, us);
        }
        Console.WriteLine($"total_us={total}\nlongest_us={longest}");
        Work(100);
    }
}
